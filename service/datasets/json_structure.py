"""Scans the brackets of JSON text in blocks, without decoding it or allocating its objects."""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Array, IntArray

BLOCK_BYTES = 2**17
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")], _DEPTH_CHANGES[list(b"]}")] = 1, -1
_IS_TOKEN = bytes(byte in b'[]{}",' for byte in range(256))


class _DepthTracker:
    """The nesting depth and the string state, carried from one block to the next."""

    def __init__(self) -> None:
        self._depth = 0
        self._is_in_string = False

    def advance(self, tokens: Array) -> tuple[IntArray, Array]:
        """Return the depth after each of the bytes `tokens`, and whether it is outside strings."""
        is_outside = np.logical_xor.accumulate(tokens == ord('"')) == self._is_in_string
        depths = np.cumsum(_DEPTH_CHANGES[tokens] * is_outside, dtype=np.int64) + self._depth
        if len(tokens):
            self._depth, self._is_in_string = int(depths[-1]), not is_outside[-1]
        return depths, is_outside


def compute_nesting_depth(text: bytes) -> int:
    """Return the maximum number of open lists and objects in the JSON `text`."""
    text, tracker, max_depth = _mask_escapes(text), _DepthTracker(), 0
    for start in range(0, len(text), BLOCK_BYTES):
        tokens = text[start : start + BLOCK_BYTES].translate(None, _NON_STRUCTURAL_BYTES)
        depths, _ = tracker.advance(np.frombuffer(tokens.replace(b'""', b""), np.uint8))
        max_depth = int(depths.max(initial=max_depth))
    return max_depth


def iter_element_boundaries(text: bytes, start: int) -> Iterator[int]:
    """Yield at most one comma offset per block of the array whose elements begin at `start`."""
    text, tracker = _mask_escapes(text), _DepthTracker()
    for block_start in range(start, len(text), BLOCK_BYTES):
        block = text[block_start : block_start + BLOCK_BYTES]
        offsets = np.flatnonzero(np.frombuffer(block.translate(_IS_TOKEN), bool))
        tokens = np.frombuffer(block, np.uint8)[offsets]
        depths, is_outside = tracker.advance(tokens)
        if depths.min(initial=0) < 0:
            return
        commas = offsets[(depths == 0) & is_outside & (tokens == ord(","))]
        if len(commas):
            yield block_start + int(commas[-1])


def _mask_escapes(text: bytes) -> bytes:
    """Overwrite escaped backslashes and quotes, keeping every offset."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
