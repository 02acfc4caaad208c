"""LLVM intrinsics for calling a simulator, and for reproducing numpy's arithmetic exactly."""

from typing import Any

from llvmlite import ir
from numba import types

from service.algorithms.kernels.intrinsics import INT64, INT128
from service.algorithms.kernels.jit import create_intrinsic

DOUBLE = ir.DoubleType()
PCG64_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


@create_intrinsic(lambda *_: types.int64(types.int64, types.int64, types.int64, types.int64))
def call_simulator(builder: Any, address: Any, state: Any, outcome: Any, action: Any) -> Any:
    """Call the C function `int64 f(void *state, void *outcome, int64 action)` at `address`.

    Unlike a function argument, this does not require a specialization of the calling kernel.
    """
    function = builder.inttoptr(address, ir.FunctionType(INT64, [INT64] * 3).as_pointer())
    return builder.call(function, [state, outcome, action])


@create_intrinsic(lambda address: types.uint64(types.int64))
def next_pcg64(builder: Any, address: Any) -> Any:
    """Return the next output of O'Neill's PCG64, which is numpy's default generator.

    `address` points to its 128-bit state, which is advanced, followed by its 128-bit increment.
    """
    pointer = builder.inttoptr(address, INT128.as_pointer())
    increment = builder.load(builder.gep(pointer, [INT64(1)]), align=8)
    state = builder.mul(builder.load(pointer, align=8), INT128(PCG64_MULTIPLIER))
    state = builder.add(state, increment)
    builder.store(state, pointer, align=8)
    bits = builder.trunc(builder.xor(state, builder.lshr(state, INT128(64))), INT64)
    rotation = builder.trunc(builder.lshr(state, INT128(122)), INT64)
    rotate_right = builder.module.declare_intrinsic(
        "llvm.fshr", [INT64], ir.FunctionType(INT64, [INT64] * 3)
    )
    return builder.call(rotate_right, [bits, bits, rotation])


@create_intrinsic(lambda value: types.float64(types.float64))
def compute_square_residual(builder: Any, value: Any) -> Any:
    """Return the exact square of `value` minus the rounded one, by a fused multiply-add."""
    return builder.fma(value, value, builder.fneg(builder.fmul(value, value)))


@create_intrinsic(lambda base, exponent: types.float64(types.float64, types.float64))
def call_libm_pow(builder: Any, base: Any, exponent: Any) -> Any:
    """Return the C library's `pow(base, exponent)`, which LLVM would otherwise simplify."""
    function = builder.module.globals.get("pow") or ir.Function(
        builder.module, ir.FunctionType(DOUBLE, [DOUBLE, DOUBLE]), "pow"
    )
    function.attributes.add("nobuiltin")
    return builder.call(function, [base, exponent])
