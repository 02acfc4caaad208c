"""An indexed binary max-heap of integer items, whose priorities can be changed."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.core.arrays import NO_INDEX, Array, IntArray

HEAP_ENTRY_DTYPE = np.dtype([("priority", np.float64), ("item", np.int64)])


@compile_methods
class PriorityQueue(NamedTuple):
    heap: Array
    positions: IntArray
    """Each item's index in `heap`, or `NO_INDEX` if it is not queued."""
    length: IntArray
    """Shape (1,), so that kernels can modify it."""

    def push_item(self, item: int, priority: float) -> None:
        """Insert `item` with `priority`. A queued item keeps the higher of its two priorities."""
        position = self.positions[item]
        if position == NO_INDEX:
            position = self.length[0]
            self.length[0] += 1
        elif priority <= self.heap[position]["priority"]:
            return
        while position > 0 and self.heap[(position - 1) >> 1]["priority"] < priority:
            parent = self.heap[(position - 1) >> 1]
            self.write_entry(position, parent["item"], parent["priority"])
            position = (position - 1) >> 1
        self.write_entry(position, item, priority)

    def pop_item(self) -> int:
        """Remove and return the item of highest priority. The queue must not be empty."""
        top_item: int = self.heap[0]["item"]
        self.length[0] -= 1
        length, position = self.length[0], 0
        item, priority = self.heap[length]["item"], self.heap[length]["priority"]
        while 2 * position + 1 < length:
            left = 2 * position + 1
            child = left + (self.heap[left + 1]["priority"] > self.heap[left]["priority"])
            if self.heap[child]["priority"] <= priority:
                break
            self.write_entry(position, self.heap[child]["item"], self.heap[child]["priority"])
            position = child
        self.write_entry(position, item, priority)
        self.positions[top_item] = NO_INDEX
        return top_item

    def write_entry(self, position: int, item: int, priority: float) -> None:
        self.heap[position]["item"], self.heap[position]["priority"] = item, priority
        self.positions[item] = position


def create_priority_queue(item_count: int) -> PriorityQueue:
    """Return an empty queue for the items in [0, `item_count`)."""
    positions = np.full(item_count, NO_INDEX, np.int64)
    return PriorityQueue(np.zeros(item_count, HEAP_ENTRY_DTYPE), positions, np.zeros(1, np.int64))
