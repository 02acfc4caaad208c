"""The binary encoding of an `ArrayBundle`.

A version byte is followed by a zstd frame that contains a one-line JSON header and the raw arrays.
Each array is stored in the narrowest dtype that represents it exactly, and decoded to its original
dtype. Version 2 adds decimal fractions stored as scaled integers, and the dictionary-encoded steps
of `serializers`. The header's keys are part of the storage format.
"""

import io
import threading
from typing import Any

import numpy as np
import orjson
import zstandard

from service.core.arrays import Array, Json
from service.core.bundle import ArrayBundle
from service.storage.errors import UnsupportedVersionError

FORMAT_VERSION = 2
COMPRESSION_LEVEL = 1
LARGE_BUNDLE_BYTES, LARGE_BUNDLE_THREADS = 2**23, 2
MIN_DOWNCAST_BYTES = 4096
SCALE_SAMPLE_SIZE = 256
DECIMAL_SCALES = (1, 10, 100, 1000, 10_000)
SCALING_BLOCK_SIZE = 2**15
INTEGER_RANGES = {
    np.dtype(code): (np.iinfo(code).min, np.iinfo(code).max) for code in ("i1", "u1", "<i2", "<i4")
}
MAX_SCALED_MAGNITUDE = 2**31


class _ThreadState(threading.local):
    """Creating a zstd context takes longer than using it on a small bundle."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(COMPRESSION_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


_thread_state = _ThreadState()


def encode_bundle(bundle: ArrayBundle) -> bytes:
    """Encode the arrays and metadata of `bundle`."""
    stored_arrays = []
    descriptors: list[list[Json]] = []
    for name, array in bundle.arrays.items():
        stored_array, scale = _flatten_and_downcast(array)
        stored_arrays.append(stored_array)
        descriptors.append([name, array.shape, array.dtype.str, stored_array.dtype.str])
        if scale != 1:
            descriptors[-1].append(scale)
    header = orjson.dumps(
        {"facts": bundle.metadata, "arrays": descriptors}, option=orjson.OPT_APPEND_NEWLINE
    )
    parts: list[Any] = [header, *stored_arrays]
    size = len(header) + sum([array.nbytes for array in stored_arrays])
    if size < LARGE_BUNDLE_BYTES:
        return bytes([FORMAT_VERSION]) + _thread_state.compressor.compress(b"".join(parts))
    compressor = zstandard.ZstdCompressor(COMPRESSION_LEVEL, threads=LARGE_BUNDLE_THREADS)
    output = io.BytesIO()
    output.write(bytes([FORMAT_VERSION]))
    with compressor.stream_writer(output, size, closefd=False) as writer:
        for part in parts:
            writer.write(part)
    return output.getvalue()


def decode_bundle(data: bytes) -> ArrayBundle:
    """Invert `encode_bundle`. Raise `UnsupportedVersionError` if `data` has a newer version."""
    if not 1 <= data[0] <= FORMAT_VERSION:
        raise UnsupportedVersionError("Array format", data[0])
    # Decompressing straight into each array avoids holding a second copy of the bundle.
    frame = _thread_state.decompressor.stream_reader(memoryview(data)[1:])
    reader = io.BufferedReader(frame)
    header, arrays = orjson.loads(reader.readline()), {}
    for name, shape, original_dtype, stored_dtype, *scale in header["arrays"]:
        stored_array = np.empty(shape, stored_dtype)
        if reader.readinto(stored_array.reshape(-1).view(np.uint8).data) != stored_array.nbytes:
            raise zstandard.ZstdError(f"The stored array {name} is truncated.")
        arrays[name] = (
            stored_array / scale[0] if scale else stored_array.astype(original_dtype, copy=False)
        )
    return ArrayBundle(arrays, header["facts"])


def _flatten_and_downcast(array: Array) -> tuple[Array, int]:
    """Return the stored form of `array`, and the scale by which decoding divides it."""
    array = array.ravel()
    if array.nbytes < MIN_DOWNCAST_BYTES or array.itemsize == 1:
        return array, 1
    is_float = array.dtype.kind == "f"
    scale = _find_decimal_scale(array[:: array.size // SCALE_SAMPLE_SIZE]) if is_float else 1
    if scale is None:
        return array, 1
    minimum, maximum = float(array.min()) * scale, float(array.max()) * scale
    for dtype, (lowest, highest) in INTEGER_RANGES.items():
        if lowest <= minimum and maximum <= highest:
            if not is_float:
                return array.astype(dtype, copy=False), 1
            downcast = _scale_exactly(array, scale, dtype)
            return (array, 1) if downcast is None else (downcast, scale)
    return array, 1


def _find_decimal_scale(sample: Array) -> int | None:
    """Return the least of `DECIMAL_SCALES` that makes the floats `sample` integers, if any."""
    if not np.abs(sample).max() <= MAX_SCALED_MAGNITUDE:
        return None
    scales = DECIMAL_SCALES if sample.dtype == np.float64 else (1,)
    return next((s for s in scales if (np.rint(sample * s) / s == sample).all()), None)


def _scale_exactly(floats: Array, scale: int, dtype: np.dtype) -> Array | None:
    """Return `floats` times `scale` as integers of `dtype`, or None if division would differ."""
    if scale == 1:
        integers = floats.astype(dtype)
        return integers if (integers == floats).all() else None
    integers = np.empty(floats.size, dtype)
    # Blocks keep the temporary arrays in the CPU cache.
    for start in range(0, floats.size, SCALING_BLOCK_SIZE):
        block = slice(start, start + SCALING_BLOCK_SIZE)
        integers[block] = np.rint(floats[block] * scale)
        if (integers[block] / scale != floats[block]).any():
            return None
    return integers
