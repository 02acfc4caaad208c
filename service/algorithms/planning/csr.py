"""Compressed sparse row matrices in a form that kernels accept, and operations on their rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir
from numba import types

from service.algorithms.kernels.jit import compile_inline, compile_kernel, create_intrinsic
from service.algorithms.kernels.rng import HASH_MULTIPLIER
from service.core.arrays import FloatArray, IntArray

Arguments = TypeVar("Arguments")
Result = TypeVar("Result")

VARIABLE_WIDTH = 0
"""The `width` of a matrix whose rows may differ in length. Any other `width` is their length."""
PREFETCH_DISTANCE = 256
MAX_HASH_PROBES = 4

_memcmp = types.ExternalFunction("memcmp", types.intc(types.uintp, types.uintp, types.uintp))


class CsrMatrix(NamedTuple):
    """The arrays of a compressed sparse matrix."""

    indptr: IntArray
    indices: IntArray
    data: FloatArray

    @classmethod
    def from_scipy(cls, matrix: Any) -> "CsrMatrix":
        """Wrap a CSR `matrix`. A CSC matrix gives the CSR form of its transpose."""
        # Unsigned indices let numba omit its negative-index check.
        indptr, indices = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        return cls(indptr.view(np.uint32), indices.view(np.uint32), matrix.data)

    @classmethod
    def allocate(cls, row_count: int, entry_count: int) -> "CsrMatrix":
        """Return an uninitialized matrix of `row_count` rows with capacity for `entry_count`."""
        return cls(
            np.zeros(row_count + 1, np.uint32),
            np.empty(entry_count, np.uint32),
            np.empty(entry_count),
        )


def merge_duplicate_rows(matrix: CsrMatrix) -> tuple[CsrMatrix, IntArray]:
    """Return the distinct rows of `matrix`, and for each of its rows an index into them.

    A few duplicates may remain, but rows are merged only if they are identical.
    """
    row_count = len(matrix.indptr) - 1
    hash_table = np.zeros(1 << (2 * row_count).bit_length(), np.uint32)
    row_indices, first_rows = np.empty(row_count, np.uint32), np.empty(row_count, np.uint32)
    bits = matrix.data.view(np.uint64)
    distinct_count, entry_count = _index_rows(matrix, bits, hash_table, row_indices, first_rows)
    distinct_rows = CsrMatrix.allocate(distinct_count, entry_count)
    _select_rows(matrix, first_rows[:distinct_count], distinct_rows)
    return distinct_rows, row_indices


def pad_rows(matrix: CsrMatrix, width: int) -> CsrMatrix:
    """Return `matrix` with each row extended to `width` entries by explicit zeros."""
    row_count = len(matrix.indptr) - 1
    # The zeros refer to a column that is in use, because vectors may be NaN elsewhere.
    padded = CsrMatrix(
        np.arange(0, row_count * width + 1, width, dtype=np.uint32),
        np.full(row_count * width, matrix.indices[0]),
        np.zeros(row_count * width),
    )
    _copy_rows(matrix, padded)
    return padded


def specialize_by_width(
    function: Callable[[Any, Arguments], Result],
) -> Callable[[int, Arguments], Result]:
    """Compile `function(width, arguments)` for kernels, with a copy for each small `width`.

    In each copy `width` is a constant, which unrolls `multiply_row`. For a larger `width`,
    `function` receives VARIABLE_WIDTH.
    """
    inlined = compile_inline(function)

    def dispatch_width(width: int, arguments: Arguments) -> Result:
        # With literal arguments, numba would repeat type inference for each copy.
        if width == 1:
            return inlined(np.int64(1), arguments)
        if width == 2:
            return inlined(np.int64(2), arguments)
        if width == 3:
            return inlined(np.int64(3), arguments)
        if width == 4:
            return inlined(np.int64(4), arguments)
        if width == 5:
            return inlined(np.int64(5), arguments)
        return inlined(np.int64(VARIABLE_WIDTH), arguments)

    dispatch_width.__qualname__ = f"{function.__qualname__}_by_width"  # A unique symbol name.
    return compile_inline(dispatch_width)


@compile_inline
def locate_row(matrix: CsrMatrix, width: int, row: Any) -> tuple[np.uint64, np.uint64]:
    """Return the index of the first entry of `row` in `matrix`, and the length of the row."""
    if width != VARIABLE_WIDTH:
        return np.uint64(row) * np.uint64(width), np.uint64(width)
    start = np.uint64(matrix.indptr[np.uint64(row)])
    return start, np.uint64(matrix.indptr[np.uint64(row) + np.uint64(1)]) - start


@compile_inline
def multiply_row(matrix: CsrMatrix, width: int, row: Any, vector: FloatArray) -> float:
    """Return the dot product of `vector` and row `row` of `matrix`, whose width is `width`."""
    _, indices, data = matrix
    entry, length = locate_row(matrix, width, row)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    total = -0.0  # Unlike an addition of 0.0, the compiler can remove an addition of -0.0.
    # Summing four products first shortens the chain of dependent additions.
    while length >= four:
        total += (
            data[entry] * vector[indices[entry]] + data[entry + one] * vector[indices[entry + one]]
        ) + (
            data[entry + two] * vector[indices[entry + two]]
            + data[entry + three] * vector[indices[entry + three]]
        )
        entry, length = entry + four, length - four
    if length & two:
        total += (
            data[entry] * vector[indices[entry]] + data[entry + one] * vector[indices[entry + one]]
        )
        entry += two
    if length & one:
        total += data[entry] * vector[indices[entry]]
    return total


@compile_kernel
def multiply_matrix(
    matrix: CsrMatrix, width: int, vector: FloatArray, products: FloatArray
) -> None:
    """Set `products` to `matrix` times `vector`. `matrix` has the given `width`."""
    _multiply_rows(width, (matrix, vector, products))


@specialize_by_width
def _multiply_rows(width: int, arguments: tuple[CsrMatrix, FloatArray, FloatArray]) -> None:
    matrix, vector, products = arguments
    for row in range(len(products)):
        products[row] = multiply_row(matrix, width, row, vector)


@compile_inline
def prefetch_entries(matrix: CsrMatrix, start: int, count: int) -> None:
    """Start loading `count` entries of `matrix`, from PREFETCH_DISTANCE past the entry `start`.

    The entries are marked as read once, so that they do not evict the vector from the cache.
    """
    entry = start + PREFETCH_DISTANCE
    while entry < start + PREFETCH_DISTANCE + count:
        _prefetch_address(matrix.data.ctypes.data + 8 * entry)
        _prefetch_address(matrix.data.ctypes.data + 8 * entry + 64)
        _prefetch_address(matrix.indices.ctypes.data + 4 * entry)
        entry += 16


@create_intrinsic(lambda address: types.void(types.uintp))
def _prefetch_address(builder: Any, address: Any) -> None:
    """Load the cache line at `address` in the background. An invalid `address` is ignored."""
    pointer_type, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer_type, int32, int32, int32])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], signature)
    is_write, locality, is_data = int32(0), int32(0), int32(1)
    builder.call(prefetch, [builder.inttoptr(address, pointer_type), is_write, locality, is_data])


@compile_inline
def copy_row(matrix: CsrMatrix, width: int, row: Any, target: CsrMatrix, target_row: Any) -> None:
    """Copy `row` of `matrix` to `target_row` of `target`. With VARIABLE_WIDTH, copy in order."""
    start, length = locate_row(matrix, width, row)
    target_start = locate_row(target, width, target_row)[0]
    for offset in range(length):
        source, destination = start + np.uint64(offset), target_start + np.uint64(offset)
        target.indices[destination] = matrix.indices[source]
        target.data[destination] = matrix.data[source]
    target.indptr[np.uint64(target_row) + np.uint64(1)] = target_start + length


@compile_kernel
def _select_rows(matrix: CsrMatrix, rows: IntArray, selected: CsrMatrix) -> None:
    """Copy `rows` of `matrix` into `selected`, which must have enough capacity."""
    for index, row in enumerate(rows):
        copy_row(matrix, VARIABLE_WIDTH, np.int64(row), selected, index)


@compile_kernel
def _copy_rows(matrix: CsrMatrix, padded: CsrMatrix) -> None:
    """Copy each row of `matrix` to the start of the same row of `padded`."""
    for row in range(len(matrix.indptr) - 1):
        for offset in range(matrix.indptr[row + 1] - matrix.indptr[row]):
            source, target = matrix.indptr[row] + offset, padded.indptr[row] + offset
            padded.indices[target], padded.data[target] = (
                matrix.indices[source],
                matrix.data[source],
            )


@compile_kernel
def _index_rows(
    matrix: CsrMatrix,
    bits: IntArray,
    hash_table: IntArray,
    row_indices: IntArray,
    first_rows: IntArray,
) -> tuple[int, int]:
    """Fill `row_indices`, and `first_rows` with the first row of each index.

    `bits` is `matrix.data` viewed as integers, and a slot of `hash_table` holds a row plus 1.
    Returns the number of distinct rows and of their entries.
    """
    indptr, indices, _ = matrix
    distinct_count, entry_count = 0, 0
    for row in range(len(row_indices)):
        start, length = np.uint64(indptr[row]), np.uint64(indptr[row + 1] - indptr[row])
        key = length
        if length:
            for entry in (start, start + length // np.uint64(2), start + length - np.uint64(1)):
                key = (key + bits[entry] + indices[entry]) * HASH_MULTIPLIER
        row_index = distinct_count
        for probe in range(MAX_HASH_PROBES):
            slot = np.uint64((np.int64(key >> np.uint64(32)) + probe) & (len(hash_table) - 1))
            if not hash_table[slot]:
                hash_table[slot] = row + 1
                break
            other_row = np.uint64(hash_table[slot] - 1)
            other_start = np.uint64(indptr[other_row])
            if indptr[other_row + np.uint64(1)] - other_start == length and (
                not length
                or (
                    _are_slices_equal(indices, start, other_start, length)
                    and _are_slices_equal(bits, start, other_start, length)
                )
            ):
                row_index = row_indices[other_row]
                break
        row_indices[row] = row_index
        if row_index == distinct_count:
            first_rows[distinct_count] = row
            distinct_count += 1
            entry_count += indptr[row + 1] - indptr[row]
    return distinct_count, entry_count


@compile_inline
def _are_slices_equal(
    array: IntArray, left: np.uint64, right: np.uint64, length: np.uint64
) -> bool:
    """Compare the `length` items of `array` from index `left` with those from index `right`."""
    address, item_size = array.ctypes.data, np.uint64(array.itemsize)
    return not _memcmp(address + left * item_size, address + right * item_size, length * item_size)
