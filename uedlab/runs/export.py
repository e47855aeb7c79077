"""`uedlab export`: a policy as a file that runs without uedlab."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uedlab.arguments import PolicyExportSettings, comma_list
from uedlab.config.sections import from_keywords
from uedlab.envs.registry import make_domain
from uedlab.envs.vector import Observations
from uedlab.models.fusing import fusing
from uedlab.models.network import Network
from uedlab.runs.folder import RunFolder
from uedlab.runs.policy import Policy, load_policy
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import atomic_write, expand, make_folder
from uedlab.util.plugins import load_plugins

_LANES, _CHECKED_STEPS, _TOLERANCE = 3, 100, 1e-4
# One step of an exported file: observations and hidden state in, policy and new state out.
Runner = Callable[[Observations, np.ndarray], Any]
# The same step of the network: its observations, its state, and what it gave.
Sample = tuple[Observations, np.ndarray, list[np.ndarray]]


def export(run: str | Path, out: str | Path | None = None, **flags: Any) -> Path:
    """Write a run's policy as `uedlab export` does, and print the file's inputs and outputs.

    The file takes (N, ...) observations and an (N, S) hidden state, which is zero at an episode's
    start. It gives (N, P) logits or distribution parameters, and the new state.

    Args:
        run: A run's folder or name, or `pretrained:<name>`.
        out: A new file that ends in `.onnx` or `.pt2`.
        **flags: The command's other flags.

    Returns:
        The file's path.

    Raises:
        UserError: If the network cannot be exported, or the file would not act as it does.
    """
    options = from_keywords(PolicyExportSettings, flags | {"out": out})
    load_plugins(comma_list(options.plugin))
    path = expand(options.out or "")
    if (kind := path.suffix.lower()) not in _WRITERS:
        raise UserError("give --out a file that ends in .onnx or .pt2.")
    if path.exists():
        raise UserError(f"{path} already exists; give another --out.")
    if kind == ".onnx":
        with needs_extra("an .onnx file", "onnx onnxscript onnxruntime"):
            import onnxruntime  # noqa: F401
            import onnxscript  # noqa: F401
    folder = RunFolder.found(os.fspath(run), options.base_path)
    policy = load_policy(folder.path, options.model_tar, options.model_name)
    data = _checked_file(policy, kind)
    make_folder(path.parent, "--out")
    with atomic_write(path) as file:
        file.write(data)
    print(f"Wrote {path}\n{_signature(policy.network)}")
    return path


class _Step(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        owners = [
            next(place for place, kind in enumerate(type(network).__mro__) if name in vars(kind))
            for name in ("prepare", "prepare_tensors")
        ]
        # Torch's strict tracer can follow plain NumPy.
        self.prepares_in_numpy = owners[0] < owners[1]

    def forward(self, observations: dict[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        if self.prepares_in_numpy:
            arrays = self.network.prepare({name: one.numpy() for name, one in observations.items()})
            inputs: Any = {name: torch.from_numpy(array) for name, array in arrays.items()}
        else:
            inputs = self.network.prepare_tensors(observations)
        policy, _, new_state = self.network.step(inputs, state)
        return policy, new_state.clone()


def _checked_file(policy: Policy, kind: str) -> bytes:
    samples, step = _samples(policy), _Step(policy.network.requires_grad_(False))
    refusal = f"the network {policy.settings['network']} cannot be exported"
    try:
        with _quietly():
            data, runner = _WRITERS[kind](_traced(step, samples[0]), [*samples[0][0]])
            error = max(_error(runner, sample) for sample in samples)
    except Exception as failure:  # a user's network may raise anything
        cause = str(failure).strip().partition("\n")[0].rstrip(".")
        advice = " Give it `prepare_tensors`, its `prepare` in torch." * step.prepares_in_numpy
        raise UserError(f"{refusal}: {cause or type(failure).__name__}.{advice}") from failure
    if not error <= _TOLERANCE:
        raise UserError(
            f"{refusal}: the file would differ from it by {error:.2g}. Its step must use torch "
            "alone, draw no random numbers, and keep nothing but the hidden state."
        )
    return data


@torch.no_grad()
def _samples(policy: Policy) -> list[Sample]:
    """Steps of the policy's own play."""
    domain = make_domain(policy.settings["env_name"], {**policy.settings, "num_workers": 1})
    network, rng, samples = policy.network, np.random.default_rng(0), []
    with closing(domain.make_env(_LANES)) as env, fusing("none"):
        seen = env.reset(np.arange(_LANES), domain.generate(_LANES, rng))
        state = network.initial_state(_LANES)
        for _ in range(_CHECKED_STEPS):
            logits, _, after = network.step(network.inputs(seen), state)
            samples.append((seen, state.numpy(), [logits.numpy(), after.numpy()]))
            step, state = env.step(network.choose(logits, rng)), after
            seen = step.observations
            if len(lanes := np.flatnonzero(step.done)):
                state = state * torch.from_numpy(~step.done)[:, None]
                for name, rows in env.reset(lanes, domain.generate(len(lanes), rng)).items():
                    seen[name][lanes] = rows
    return samples


def _traced(step: _Step, sample: Sample) -> torch.export.ExportedProgram:
    seen = {name: torch.tensor(rows) for name, rows in sample[0].items()}
    lanes = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(
        step,
        (seen, torch.tensor(sample[1])),
        dynamic_shapes=(dict.fromkeys(seen, lanes), lanes),
        strict=step.prepares_in_numpy,
    )


def _error(runner: Runner, sample: Sample) -> float:
    """The largest difference, on the whole batch and on one lane alone."""
    errors, (seen, state, wanted) = [0.0], sample
    for rows in (slice(None), slice(1)):
        given = runner({name: part[rows] for name, part in seen.items()}, state[rows])
        for own, theirs in zip(given, wanted, strict=True):
            errors.append(np.abs(np.asarray(own) - theirs[rows]).max(initial=0))
    return float(np.nan_to_num(errors, nan=np.inf).max())


def _as_pt2(program: torch.export.ExportedProgram, names: list[str]) -> tuple[bytes, Runner]:
    torch.export.save(program, data := io.BytesIO())
    module = torch.export.load(io.BytesIO(data.getvalue())).module()

    def run(seen: Observations, state: np.ndarray) -> Any:
        return module({name: torch.tensor(seen[name]) for name in names}, torch.tensor(state))

    return data.getvalue(), run


def _as_onnx(program: torch.export.ExportedProgram, names: list[str]) -> tuple[bytes, Runner]:
    import onnxruntime

    inputs = [*names, _state_name(names)]
    outputs = ["policy", f"new_{inputs[-1]}"]
    converted = torch.onnx.export(program, input_names=inputs, output_names=outputs, verbose=False)
    assert converted is not None
    data = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda seen, state: session.run(None, {**seen, inputs[-1]: state})


_WRITERS = {".onnx": _as_onnx, ".pt2": _as_pt2}


def _state_name(names: list[str]) -> str:
    return "hidden_state" if "state" in names else "state"


def _signature(network: Network) -> str:
    def line(way: str, name: str, dtype: Any, *shape: int) -> str:
        return f"  {way:3} {name}: {dtype} ({', '.join(['N', *map(str, shape)])})"

    parts, state = network.observation_space, _state_name([*network.observation_space])
    return "\n".join(
        [
            *(line("in", name, one.dtype, *one.shape or ()) for name, one in parts.items()),
            line("in", state, "float32", network.state_size) + ", zero at an episode's start",
            line("out", "policy", "float32", network.policy_size)
            + f", the parameters of a {type(network.distribution).__name__}",
            line("out", f"new_{state}", "float32", network.state_size),
            f"Actions lie in {network.action_space}.",
        ]
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters print their progress, and whole graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
