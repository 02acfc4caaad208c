"""LLVM intrinsics for the operations in the episode loop that numba's Python cannot express."""

from typing import Any

from llvmlite import ir
from numba import types

from service.algorithms.kernels.jit import create_intrinsic

INT64, INT128 = ir.IntType(64), ir.IntType(128)


@create_intrinsic(
    lambda condition, if_true, if_false: (value_type := types.unliteral(if_true))(
        types.boolean, value_type, value_type
    )
)
def select_branchless(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if condition else if_false` without branching on an unpredictable value."""
    selected = builder.select(condition, if_true, if_false)
    selected.set_metadata("unpredictable", builder.module.add_metadata([]))
    return selected


@create_intrinsic(lambda condition: types.boolean(types.boolean))
def expect_false(builder: Any, condition: Any) -> Any:
    """Return `condition`, with a branch hint so that register allocation favors the false path."""
    bool_type = condition.type
    llvm_expect = builder.module.declare_intrinsic(
        "llvm.expect", [bool_type], ir.FunctionType(bool_type, [bool_type, bool_type])
    )
    return builder.call(llvm_expect, [condition, bool_type(0)])


@create_intrinsic(lambda left, right: types.uint64(types.uint64, types.uint64))
def compute_folded_product(builder: Any, left: Any, right: Any) -> Any:
    """Return the XOR of the high and low 64 bits of the 128-bit product `left * right`."""
    product = builder.mul(builder.zext(left, INT128), builder.zext(right, INT128))
    high_bits = builder.lshr(product, INT128(64))
    return builder.xor(builder.trunc(product, INT64), builder.trunc(high_bits, INT64))
