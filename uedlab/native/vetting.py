"""Reading a network's code, to tell whether it can safely run on stand-ins for tensors.

A trial run sees only the branches that it takes. So a user's code is read instead, and passes only
if every name in it is known to be harmless: it then draws no random numbers, stores nothing, and
has no backward pass of its own.
"""

import builtins
import copy
import dis
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import CodeType, FunctionType
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from uedlab.native import using
from uedlab.native.plain import Backend, Objective, has_hooks, is_ours
from uedlab.native.tracing import Argument, Trace, tensors_in, trace
from uedlab.util.torch_rng import own_torch_stream, torch_turn

# "ours" reads weights alone. "plain" may also read attributes, which can change at any step.
Verdict = Literal["ours", "plain", "unknown"]

_LAYERS = (
    *(nn.Linear, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.Identity, nn.Flatten, nn.Conv2d, nn.ParameterList, nn.ParameterDict),
)
_NUMBERS = int, float, np.number
_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
_OPERATIONS = """linear matmul neg add sub mul div relu leaky_relu elu silu tanh sigmoid cat concat
    exp sqrt"""
_METHODS = """neg_ add_ sub_ mul_ div_ relu_ tanh_ sigmoid_ chunk reshape view flatten squeeze
    unsqueeze expand t T float float32 to detach shape size ndim nn functional items keys values"""
_KNOWN_NAMES = {*_OPERATIONS.split(), *_METHODS.split()}
_KNOWN_VALUES = {
    id(value)
    for value in (
        *(torch, nn, functional, math),
        *(len, zip, range, enumerate, reversed, sorted, sum, list, tuple, float, int, super),
        *(
            getattr(owner, name)
            for owner in (torch, functional, math)
            for name in _OPERATIONS.split()
            if hasattr(owner, name)
        ),
    )
}
_CONSTANTS = int, float, bool, str, type(None), Tensor, nn.Parameter
_EFFECTS = (
    *("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "IMPORT_NAME"),
    *("DELETE_ATTR", "DELETE_GLOBAL", "DELETE_SUBSCR", "MATCH_CLASS"),
    *("PUSH_EXC_INFO", "CHECK_EXC_MATCH"),
)
# What a user's loss may name beside those. It leaves out all that tells a batch's shape.
_OF_LOSSES = """neg add sub mul div relu tanh sigmoid exp log sqrt abs square pow clamp clip min max
    minimum maximum mean huber_loss mse_loss no_grad float detach nn functional items pop"""
PARTS = ("encode", "heads")
# Two sizes, so that code which depends on the size gives itself away.
_BATCH_SIZES = (3, 5)
_MOST_WEIGHTS = 4_000_000


def vet(network: nn.Module, method: str) -> Verdict:
    """Judge one of a network's methods, with all the code and layers that it can reach."""
    if has_hooks(network):
        return "unknown"
    reader = _Reader(network)
    if not all(map(reader.accepts, _attributes(network, method))):
        return "unknown"
    return "ours" if reader.is_ours else "plain"


def layout_of(network: nn.Module) -> list[Any]:
    """All that a verdict of "ours" rests on: the layers, their classes and any added methods."""
    layout: list[Any] = []
    for module in network.modules():
        layout += [module, type(module), *filter(callable, vars(module).values())]
    return layout


def readings_of(*owners: nn.Module) -> list[Any]:
    """All that a lasting trace of our own code has read from these modules."""
    readings: list[Any] = []
    for owner in owners:
        for module in owner.modules():
            readings += module, type(module)
            readings += [value for value in vars(module).values() if isinstance(value, _NUMBERS)]
            weights = filter(torch.is_tensor, module._parameters.values())
            readings += [
                (id(weight), weight.data_ptr(), weight.requires_grad) for weight in weights
            ]
    return readings


def is_formula(owner: Any, method: str, fields: Iterable[str]) -> bool:
    """Whether a method, and each that it overrides, only does arithmetic.

    A user's may read its arguments' `fields`, and the numbers of the owner and its `settings`.
    """
    if method in vars(owner):
        return False
    versions = [vars(kind)[method] for kind in type(owner).__mro__ if method in vars(kind)]
    theirs = [version for version in versions if not is_ours(version)]
    if not theirs:
        return True
    operations = _OF_LOSSES.split()
    held = {**vars(owner.settings), **vars(owner)}
    numbers = [name for name, value in held.items() if isinstance(value, int | float | str)]
    known_names = {*operations, *fields, *numbers, "settings", method}
    # Under such a name the owner may have code of its own.
    known_names -= {name for name in dir(type(owner)) if name != method}
    known = [torch, nn, functional, math, super, dict, min, max, abs, *type(owner).__mro__]
    known += [
        getattr(library, name, None) for library in (torch, functional, math) for name in operations
    ]

    def accepts(function: Any) -> bool:
        if type(function) is not FunctionType:
            return False
        names, attributes, effects = _contents(function.__code__)
        values = [function.__globals__.get(name, getattr(builtins, name, ...)) for name in names]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        are_known = all(
            isinstance(value, int | float | str) or any(value is allowed for allowed in known)
            for value in values
        )
        # It may store into the dict of losses, as it can reach no other, and use `torch.no_grad`.
        harmless = {"STORE_SUBSCR"} if "extras" not in attributes else set()
        harmless |= {"PUSH_EXC_INFO"} if "CHECK_EXC_MATCH" not in effects else set()
        return are_known and attributes <= known_names and effects <= harmless

    return all(map(accepts, theirs))


class _Reader:
    def __init__(self, network: nn.Module) -> None:
        self._modules = list(network.modules())
        self._seen = {id(network)}
        self.is_ours = True

    def accepts(self, value: Any) -> bool:
        if type(value) in _CONSTANTS or id(value) in _KNOWN_VALUES or id(value) in self._seen:
            return True
        self._seen.add(id(value))
        if isinstance(value, nn.Module):
            return self._accepts_layer(value)
        if isinstance(value, FunctionType):
            return self._accepts_function(value)
        if isinstance(value, property | staticmethod):
            return self.accepts(value.fget if isinstance(value, property) else value.__func__)
        if type(value) in (tuple, list, dict):
            return all(map(self.accepts, value.values() if isinstance(value, dict) else value))
        # A class is named only for the sake of `super()` or of a parent's method.
        return isinstance(value, type) and isinstance(self._modules[0], value)

    def _accepts_layer(self, layer: nn.Module) -> bool:
        kind = type(layer)
        if "forward" in vars(layer) or layer not in self._modules:
            return False
        if kind in _CONTAINERS:
            return all(map(self.accepts, layer.children()))
        if kind in _LAYERS or is_our_core(layer):
            return True
        ways_in = ("__call__", "__getattr__", "__getattribute__")
        is_usual = all(getattr(kind, name) is getattr(nn.Module, name) for name in ways_in)
        has_operators = any(hasattr(kind, name) for name in ("__getitem__", "__iter__"))
        forwards = _attributes(layer, "forward")
        return is_usual and not has_operators and all(map(self.accepts, forwards))

    def _accepts_function(self, function: FunctionType) -> bool:
        names, attributes, effects = _contents(function.__code__)
        found = {
            name: [value for module in self._modules for value in _attributes(module, name)]
            for name in attributes
        }
        values = [value for own in found.values() for value in own]
        if is_ours(function):  # only what a subclass may have replaced needs a look
            return all(self.accepts(value) for value in values if _may_be_called(value))
        self.is_ours = False
        if effects or any(not found[name] for name in attributes - _KNOWN_NAMES):
            return False
        values += [function.__globals__.get(name, getattr(builtins, name, ...)) for name in names]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return all(map(self.accepts, values))


def is_our_core(layer: Any) -> bool:
    """Whether it is a `Core`, and no subclass of one."""
    return type(layer).__module__ == "uedlab.models.core"


def _may_be_called(value: Any) -> bool:
    return callable(value) or isinstance(value, property)


def _attributes(module: nn.Module, name: str) -> Iterator[Any]:
    """All that `module.name` or `super().name` can be, but for what every module has."""
    tables: list[Any] = [vars(module), module._modules, module._parameters, module._buffers]
    tables += [vars(kind) for kind in type(module).__mro__ if kind not in (nn.Module, object)]
    for table in tables:
        if name in table and not getattr(table[name], "__isabstractmethod__", False):
            yield table[name]


@cache
def _contents(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals and the attributes that code reads, and its steps that may have other effects."""
    names: set[str] = set()
    attributes: set[str] = set()
    effects: set[str] = set()
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            attributes.add(step.argval)
        changes_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        if changes_outer or step.opname in _EFFECTS:
            effects.add(step.opname)
    for inner in filter(inspect.iscode, code.co_consts):
        for found, more in zip((names, attributes, effects), _contents(inner), strict=True):
            found |= more
    return names, attributes, effects


def compilable_parts(network: Any) -> list[str]:
    """Those of `PARTS` that treat rows alike and apart, and have no effect beside their results.

    Each must pass a reading of its code, and then give torch's outputs and gradients. They are
    tried on a copy, so the network and torch's generator stay as they were.
    """
    if not hasattr(network, "step_by_parts"):  # it is no ActorCritic
        return []
    weights = list(network.parameters())
    is_fit = all(weight.is_cpu and weight.dtype == torch.float32 for weight in weights)
    if not is_fit or not is_our_core(network.rnn) or sum(map(torch.numel, weights)) > _MOST_WEIGHTS:
        return []
    with own_torch_stream(), torch_turn():
        return [
            part for part in PARTS if vet(network, part) != "unknown" and _passes(network, part)
        ]


def _passes(original: Any, part: str) -> bool:
    try:
        network = copy.deepcopy(original)
        _arguments(network, part, 1)  # `prepare` may set things up once, but not keep statistics
        before = _state_of(network)
        function = getattr(network, part)
        batches = [_arguments(network, part, size) for size in _BATCH_SIZES]
        first, second = (_checked_trace(network, function, batch) for batch in batches)
        constants = zip(
            *(traced.leaves[traced.arguments :] for traced in (first, second)), strict=True
        )
        repeats = first.graph == second.graph and all(torch.equal(*pair) for pair in constants)
        return repeats and _state_of(network) == before
    except Exception:  # a user's code, on stand-ins
        return False


def traces_truly(
    network: Any, losses: Sequence[Any], objective: Objective, columns: Mapping[str, Tensor]
) -> bool:
    """Whether an objective's graph gives what torch does for a (T, N) batch, gradients included.

    The floats are made up, so that the result is the same wherever in a run it is asked.
    """
    shape = _BATCH_SIZES
    generator = torch.Generator().manual_seed(0)
    count = math.prod(shape)

    def drawn(*row_shape: int) -> Tensor:
        return torch.randn(count, *row_shape, generator=generator, dtype=torch.float32) / 4

    def like(column: Tensor) -> Tensor:
        rows = column.flatten(0, 1)
        if column.is_floating_point():
            return drawn(*rows.shape[1:])
        return rows[torch.arange(count) % len(rows)]

    given = {name: like(column) for name, column in columns.items()}
    outputs = [drawn(network.policy_size), drawn(), drawn(network.rnn.output_size)]
    leaves = [output.requires_grad_() for output in outputs]
    leaves += [weight for loss in losses for weight in loss.parameters() if weight.requires_grad]

    def flat(*arguments: Any) -> tuple[Any, ...]:
        loss, terms = objective(*arguments)
        return loss, *terms.values()

    try:
        traced = trace(flat, given, *outputs, means=True)
        results = [result.mean() for result in traced.graph.in_torch(traced.leaves, count)]
        by_step = {name: column.unflatten(0, shape) for name, column in given.items()}
        with using(Backend()):
            expected = flat(by_step, *(output.unflatten(0, shape) for output in outputs))
        ours, torchs = (_with_gradients(values, leaves) for values in (results, expected))
        torch.testing.assert_close(ours, torchs, rtol=1e-3, atol=1e-4, equal_nan=True)
    except Exception:  # a user's code, on stand-ins
        return False
    return True


def _arguments(network: Any, part: str, size: int) -> tuple[Argument, ...]:
    space = network.observation_space
    space.seed(size)
    samples = [space.sample() for _ in range(size)]
    inputs = network.inputs(
        {name: np.stack([sample[name] for sample in samples]) for name in space}
    )
    if part == "encode":
        return (inputs,)
    return torch.randn(size, network.rnn.output_size, requires_grad=True), inputs


def _checked_trace(
    network: nn.Module, function: Callable[..., Any], arguments: tuple[Argument, ...]
) -> Trace:
    traced = trace(function, *arguments)
    expected = function(*arguments)
    expected = expected if isinstance(expected, tuple) else (expected,)
    results = traced.graph.in_torch(traced.leaves, len(expected[0]))
    leaves = [
        tensor for tensor in (*tensors_in(arguments), *network.parameters()) if tensor.requires_grad
    ]
    ours, torchs = (_with_gradients(outputs, leaves) for outputs in (results, expected))
    torch.testing.assert_close(ours, torchs, rtol=1e-4, atol=1e-4)
    return traced


def _with_gradients(outputs: Sequence[Tensor], leaves: list[Tensor]) -> list[Tensor | None]:
    """The outputs, then the gradients of a sum that weighs each of their numbers differently."""
    flat = torch.cat([output.flatten() for output in outputs])
    if not flat.requires_grad:
        return [flat]
    weights = torch.arange(len(flat), dtype=flat.dtype).cos()
    return [flat, *torch.autograd.grad(flat, leaves, weights, retain_graph=True, allow_unused=True)]


def _state_of(network: nn.Module) -> list[Any]:
    """Enough to tell that an attribute was set, a container grew, or a tensor changed."""
    return [_mark(vars(module), depth=4) for module in network.modules()]


def _mark(value: Any, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        return id(value), value.detach().numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict) and depth:
        return [(key, _mark(item, depth - 1)) for key, item in value.items()]
    if isinstance(value, int | float | str | np.generic):
        return value
    if isinstance(value, Space | nn.Module) or not depth:
        return id(value)
    if isinstance(value, Collection):
        return [_mark(item, depth - 1) for item in value]
    return id(value), _mark(getattr(value, "__dict__", None), depth - 1)
