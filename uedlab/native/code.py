"""Machine code for one function, written from Python and compiled by LLVM.

Numba takes seconds over a kernel, and leaves vectorising to chance. Code that is written here has
its widths as constants and its vectors spelled out, and compiles in hundredths of a second.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

WORD = ir.IntType(64)
CPU_FEATURES = binding.get_host_cpu_features()


class Int:
    """A 64-bit integer or an address, known only when the code runs."""

    def __init__(self, code: "Code", value: Any) -> None:
        self._code = code
        self.value = value

    def _with(self, operation: str, other: "Number") -> "Int":
        return Int(self._code, getattr(self._code.builder, operation)(self.value, word(other)))

    def __add__(self, other: "Number") -> "Int":
        return self._with("add", other)

    def __mul__(self, other: "Number") -> "Int":
        return self._with("mul", other)

    def __sub__(self, other: "Number") -> "Int":
        return self._with("sub", other)

    def __rshift__(self, other: "Number") -> "Int":
        return self._with("lshr", other)

    def __and__(self, other: "Number") -> "Int":
        return self._with("and_", other)

    __radd__ = __add__
    __rmul__ = __mul__


Number = Int | int


def word(number: Number) -> Any:
    return number.value if isinstance(number, Int) else WORD(number)


@dataclass(frozen=True)
class Function:
    """Compiled code, which lasts as long as this object does."""

    address: int
    engine: Any


class Code:
    """A function of 64-bit `parameters` that is being written. It returns nothing."""

    def __init__(self, parameters: int) -> None:
        self._module = ir.Module()
        kind = ir.FunctionType(ir.VoidType(), [WORD] * parameters)
        function = ir.Function(self._module, kind, "main")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.parameters = [Int(self, argument) for argument in function.args]
        self._routines: dict[Hashable, Any] = {}

    def pointer(self, address: Number, kind: Any = WORD) -> Any:
        return self.builder.inttoptr(word(address), kind.as_pointer())

    def load(self, address: Number) -> Int:
        return Int(self, self.builder.load(self.pointer(address)))

    def store(self, address: Number, value: Number) -> None:
        self.builder.store(word(value), self.pointer(address))

    def holds(self, left: Number, comparison: str, right: Number) -> Any:
        """A condition, such as `holds(a, "<", b)`."""
        return self.builder.icmp_signed(comparison, word(left), word(right))

    def choose(self, condition: Any, if_so: Number, if_not: Number) -> Int:
        return Int(self, self.builder.select(condition, word(if_so), word(if_not)))

    def least(self, one: Number, other: Number) -> Int:
        return self.choose(self.holds(one, "<", other), one, other)

    def call(self, address: Number, *arguments: Number) -> None:
        kind = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
        self.builder.call(self.pointer(address, kind), [word(argument) for argument in arguments])

    def call_routine(self, key: Hashable, write: Callable[..., None], *arguments: Number) -> None:
        """Call a function that `write(*arguments)` fills. Calls with an equal `key` share one.

        LLVM's time grows with the square of the loops in one function, so long code calls these.
        """
        if key not in self._routines:
            kind = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
            routine = ir.Function(self._module, kind, f"routine{len(self._routines)}")
            routine.linkage = "internal"
            self._routines[key] = routine
            caller = self.builder
            self.builder = ir.IRBuilder(routine.append_basic_block())
            write(*(Int(self, argument) for argument in routine.args))
            self.builder.ret_void()
            self.builder = caller
        self.builder.call(self._routines[key], [word(argument) for argument in arguments])

    @contextmanager
    def loop(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Int]:
        """As `for index in range(start, stop, step)`."""
        with self.loop_with(start, stop, [], step) as (index, _):
            yield index

    @contextmanager
    def loop_with(
        self, start: Number, stop: Number, initial: Sequence[Any], step: Number = 1
    ) -> Iterator[tuple[Int, list[Any]]]:
        """A `loop` with a list of variables. Its body sets their next values in that list."""
        builder = self.builder
        before = builder.block
        with self.repeat() as leave_if:
            index = Int(self, builder.phi(WORD))
            variables = [builder.phi(value.type) for value in initial]
            leave_if(self.holds(index, ">=", stop))
            values = list(variables)
            yield index, values
            turns = [word(start), *initial], [word(index + step), *values]
            for variable, first, following in zip([index.value, *variables], *turns, strict=True):
                variable.add_incoming(first, before)
                variable.add_incoming(following, builder.block)
        values[:] = variables

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Any], None]]:
        """As `while True`. It gives a function that breaks out if a condition holds."""
        builder = self.builder
        top = builder.append_basic_block()
        after = builder.append_basic_block()

        def leave_if(condition: Any) -> None:
            builder.cbranch(condition, after, rest := builder.append_basic_block())
            builder.position_at_end(rest)

        builder.branch(top)
        builder.position_at_end(top)
        yield leave_if
        builder.branch(top)
        builder.position_at_end(after)

    def compile(self) -> Function:
        self.builder.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=binding.get_host_cpu_name(), features=CPU_FEATURES.flatten(), jit=True
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self._module)), machine)
        engine.finalize_object()
        return Function(engine.get_function_address("main"), engine)
