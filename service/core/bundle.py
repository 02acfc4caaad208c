"""Named arrays with JSON metadata: the unit in which datasets and outputs are stored."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import orjson

from service.core.arrays import Array, Json


@dataclass(frozen=True, eq=False)
class ArrayBundle:
    arrays: dict[str, Array]
    metadata: dict[str, Json] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """A content hash of `metadata` and `arrays`, as 32 hexadecimal digits."""
        hasher = hashlib.sha256(orjson.dumps(self.metadata, option=orjson.OPT_SORT_KEYS))
        for name, array in sorted(self.arrays.items()):
            hasher.update(f"{name}{array.dtype.str}{array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()[:32]
