"""Four float64 lanes as one numba value.

The solver's inner loops are too short and too strided for the compiler to vectorise unaided.
LLVM lowers these vectors to whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from tsneural.jit import jit

intrinsic: Callable[..., Any] = extending.intrinsic  # its own hints count the typing context as an argument

WIDTH = 4
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row], source_etype=_VECTOR)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read a row of a contiguous float64 array whose last axis has length WIDTH, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature.args[0], *args), align=8, typ=_VECTOR)

    return _LANES(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row_pointer(context, builder, signature.args[0], *args[:2]), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _LANES), generate


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.Constant(ir.IntType(32), 0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Put one number in every lane."""
    return _LANES(types.float64), lambda context, builder, signature, args: _broadcast(builder, args[0])


@jit
def aligned_lanes(rows: int) -> np.ndarray:
    """Lanes that straddle cache lines load at half speed."""
    memory = np.zeros((rows + 1) * WIDTH)
    skip = (-(np.int64(memory.ctypes.data) // 8)) % WIDTH
    return memory[skip : skip + rows * WIDTH]


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (_broadcast(builder, arg) for arg in args)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return _LANES(*(side if side == _LANES else types.float64 for side in (left, right))), generate

    @overload(symbol)
    def select(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _LANES in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
