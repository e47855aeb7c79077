"""`uedlab export`: a policy as a file that runs without uedlab."""

import io
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import comma_list
from uedlab.envs.conversion import Conversion
from uedlab.envs.registry import make_domain
from uedlab.envs.vector import Observations
from uedlab.models.distributions import Categorical, Gaussian, MultiCategorical
from uedlab.models.network import Network
from uedlab.native import at_most
from uedlab.runs.export_settings import PolicyExportSettings
from uedlab.runs.folder import RunFolder
from uedlab.runs.policy import Policy, load_policy
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import atomic_write, expand, require_new, staged
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import from_keywords

_LANES = 3
_CHECKED_STEPS = 100
_TOLERANCE = 1e-4
# One step of an exported file: observations and hidden state in, policy and new state out.
Runner = Callable[[Observations, np.ndarray], Any]
# The same step of the network: its observations, its state, and what it gave.
Sample = tuple[Observations, np.ndarray, list[np.ndarray]]


def in_own_units(network: Network, policy: Tensor) -> Tensor:
    """(N, P) parameters. A Gaussian's means become the likeliest action, inside its bounds."""
    distribution = network.distribution
    if not isinstance(distribution, Gaussian):
        return policy
    means = _inside(network.action_space, distribution.mode_tensor(policy))
    log_scale = torch.tensor(np.log(distribution.scale).ravel(), dtype=policy.dtype)
    return torch.cat([means, policy[:, policy.shape[1] // 2 :] + log_scale], dim=1)


def action_outputs(network: Network, conversion: Conversion) -> dict[str, spaces.Space]:
    """The file's outputs for actions, by name. It needs none where its policy shows them."""
    parts = conversion.action_parts
    if len(parts) > 1:
        return {f"action_{place}": part for place, part in enumerate(parts)}
    is_choice = isinstance(network.distribution, Categorical | MultiCategorical)
    counts_from_0 = not np.any(getattr(parts[0], "start", True))
    is_shown = (is_choice and counts_from_0) or isinstance(network.distribution, Gaussian)
    return {} if is_shown else {"action": parts[0]}


def likeliest_actions(network: Network, conversion: Conversion, policy: Tensor) -> list[Tensor]:
    """For each of `action_outputs`, (N, ...) what `Policy.act` gives with `deterministic`."""
    if not action_outputs(network, conversion):
        return []
    joined = network.distribution.mode_tensor(policy)
    actions = []
    by_scores = isinstance(network.action_space, spaces.Box)
    part: Any
    for part in conversion.action_parts:
        size = spaces.flatdim(part) if by_scores else math.prod(part.shape)
        own = joined[:, :size]
        joined = joined[:, size:]
        if isinstance(part, spaces.Box):
            own = _inside(part, own.float())
        elif by_scores:
            counts = np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).tolist()
            picks = [scores.argmax(dim=1) for scores in own.split(counts, dim=1)]
            own = torch.stack(picks, dim=1) + torch.tensor(np.ravel(part.start))
        actions.append((own if part.dtype.kind == "f" else own.long()).reshape(-1, *part.shape))
    return actions


def _inside(box: Any, actions: Tensor) -> Tensor:
    low, high = (torch.tensor(end.ravel(), dtype=actions.dtype) for end in (box.low, box.high))
    clipped = torch.minimum(torch.maximum(actions, low), high)
    return clipped if box.dtype.kind == "f" else clipped.round()


def export(run: str | os.PathLike[str], out: str | Path | None = None, **flags: Any) -> Path:
    """Write a run's policy as `uedlab export` does, and print the file's inputs and outputs.

    The file takes (N, ...) observations and an (N, S) hidden state, which is zero at an episode's
    start. It gives (N, P) logits or distribution parameters, the new state, and then the likeliest
    action if those parameters do not show it.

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
    kind = path.suffix.lower()
    if kind not in _WRITERS:
        raise UserError("give --out a file that ends in .onnx or .pt2.")
    require_new(path)
    if kind == ".onnx":
        with needs_extra("an .onnx file", "onnx onnxscript onnxruntime"):
            import onnxruntime  # noqa: F401
            import onnxscript  # noqa: F401
    folder = RunFolder.found(os.fspath(run), options.base_path)
    policy = load_policy(folder.path, options.model_tar, options.model_name)
    data = _checked_file(policy, kind)
    with staged(path) as draft, atomic_write(draft) as file:
        file.write(data)
    print(f"Wrote {path}\n{_signature(policy)}")
    return path


class _Step(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network = network = policy.network.requires_grad_(False)
        self.conversion = policy.conversion
        # Settled here, because the strict tracer cannot branch on the spaces' NumPy numbers.
        self.gives_actions = bool(action_outputs(network, self.conversion))
        owners = [
            next(place for place, kind in enumerate(type(network).__mro__) if name in vars(kind))
            for name in ("prepare", "prepare_tensors")
        ]
        # Torch's strict tracer can follow plain NumPy.
        self.prepares_in_numpy = owners[0] < owners[1]

    def forward(self, observations: dict[str, Tensor], state: Tensor) -> tuple[Tensor, ...]:
        observations = dict(self.network.normalized(observations))
        if self.prepares_in_numpy:
            arrays = self.network.prepare(
                {name: tensor.numpy() for name, tensor in observations.items()}
            )
            inputs: Any = {name: torch.from_numpy(array) for name, array in arrays.items()}
        else:
            inputs = self.network.prepare_tensors(observations)
        policy, _, new_state = self.network.step(inputs, state)
        return self.outputs(policy, new_state.clone())

    def outputs(self, policy: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        arguments = self.network, self.conversion, policy
        actions = likeliest_actions(*arguments) if self.gives_actions else []
        return in_own_units(self.network, policy), state, *actions


def _checked_file(policy: Policy, kind: str) -> bytes:
    step = _Step(policy)
    refusal = f"the network {policy.settings['network']} cannot be exported"
    samples = _samples(policy, step)
    try:
        with _quietly():
            data, runner = _WRITERS[kind](_traced(step, samples[0]), *_names(policy))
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
def _samples(policy: Policy, exported: _Step) -> list[Sample]:
    """Steps of the policy's own play."""
    domain = make_domain(policy.settings["env_name"], {**policy.settings, "num_workers": 1})
    network = policy.network
    rng = np.random.default_rng(0)
    samples = []
    with closing(domain.make_env(_LANES)) as env, at_most("none"):
        seen = env.reset(np.arange(_LANES), domain.generate(_LANES, rng))
        state = network.initial_state(_LANES)
        for _ in range(_CHECKED_STEPS):
            logits, _, after = network.step(network.inputs(seen), state)
            if not np.allclose(
                network.choose(logits, None), network.distribution.mode(logits.numpy())
            ):
                raise UserError(
                    f"the network {policy.settings['network']} cannot be exported: the file would "
                    "not pick actions as its own `choose` does. Do that work in `step`."
                )
            samples.append(
                (
                    seen,
                    state.numpy(),
                    [tensor.numpy() for tensor in exported.outputs(logits, after)],
                )
            )
            step = env.step(network.choose(logits, rng))
            state = after
            seen = step.observations
            lanes = np.flatnonzero(step.done)
            if len(lanes):
                state = state * torch.from_numpy(~step.done)[:, None]
                for name, rows in env.reset(lanes, domain.generate(len(lanes), rng)).items():
                    seen[name][lanes] = rows
    return samples


def _traced(step: _Step, sample: Sample) -> torch.export.ExportedProgram:
    seen = {name: torch.tensor(sample[0][name]) for name in step.network.observation_space}
    lanes = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        step,
        (seen, torch.tensor(sample[1])),
        dynamic_shapes=(dict.fromkeys(seen, lanes), lanes),
        strict=step.prepares_in_numpy,
    )
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it quotes source files, by their full paths
    return program


def _error(runner: Runner, sample: Sample) -> float:
    """The largest difference, on the whole batch and on one lane alone."""
    errors = [0.0]
    seen, state, wanted = sample
    for rows in (slice(None), slice(1)):
        given = runner({name: part[rows] for name, part in seen.items()}, state[rows])
        for own, theirs in zip(given, wanted, strict=True):
            own = np.asarray(own, float)
            theirs = theirs[rows]
            differs = own != theirs  # masked actions have equal logits of minus infinity
            gaps = abs(own[differs] - theirs[differs]) / abs(theirs[differs]).clip(1, 1e30)
            errors.append(gaps.max(initial=0))
    return float(np.nan_to_num(errors, nan=np.inf).max())


def _as_pt2(
    program: torch.export.ExportedProgram, inputs: list[str], outputs: list[str]
) -> tuple[bytes, Runner]:
    torch.export.save(program, data := io.BytesIO())
    module = torch.export.load(io.BytesIO(data.getvalue())).module()

    def run(seen: Observations, state: np.ndarray) -> Any:
        return module({name: torch.tensor(seen[name]) for name in inputs[:-1]}, torch.tensor(state))

    return data.getvalue(), run


def _as_onnx(
    program: torch.export.ExportedProgram, inputs: list[str], outputs: list[str]
) -> tuple[bytes, Runner]:
    import onnxruntime

    converted = torch.onnx.export(program, input_names=inputs, output_names=outputs, verbose=False)
    assert converted is not None
    model = converted.model_proto
    for node in (node for graph in (model.graph, *model.functions) for node in graph.node):
        node.ClearField("metadata_props")  # the exporter's notes, with more paths
    data = model.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda seen, state: session.run(None, {**seen, inputs[-1]: state})


_WRITERS = {".onnx": _as_onnx, ".pt2": _as_pt2}


def _names(policy: Policy) -> tuple[list[str], list[str]]:
    """Of the file's inputs and outputs. None may be that of a part of the observation."""
    parts = [*policy.network.observation_space]

    def free(name: str, prefix: str) -> str:
        return free(prefix + name, prefix) if name in parts else name

    state = free("state", "hidden_")
    outputs = ["policy", f"new_{state}", *action_outputs(policy.network, policy.conversion)]
    return [*parts, state], [free(name, "out_") for name in outputs]


def _signature(policy: Policy) -> str:
    def line(way: str, name: str, dtype: Any, *shape: int) -> str:
        return f"  {way:3} {name}: {dtype} ({', '.join(['N', *map(str, shape)])})"

    network = policy.network
    inputs, outputs = _names(policy)
    content = f"the parameters of a {type(network.distribution).__name__}"
    if isinstance(network.distribution, Gaussian):
        content = "the likeliest action, then the logs of its deviations"
    actions = zip(outputs[2:], action_outputs(network, policy.conversion).values(), strict=True)
    parts = network.observation_space.items()
    return "\n".join(
        [
            *(line("in", name, part.dtype, *part.shape or ()) for name, part in parts),
            line("in", inputs[-1], "float32", network.state_size) + ", zero at an episode's start",
            line("out", outputs[0], "float32", network.policy_size) + f", {content}",
            line("out", outputs[1], "float32", network.state_size),
            *(
                line(
                    "out",
                    name,
                    "float32" if np.dtype(part.dtype).kind == "f" else "int64",
                    *part.shape or (),
                )
                + f", the likeliest action in {part}"
                for name, part in actions
            ),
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
