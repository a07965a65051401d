"""A ring buffer, indexed by absolute position in the stream."""

import numpy as np

from streamfuse.conventions import Array


class RingBuffer:
    """Keeps the last `capacity` entries along axis 1. A write must not cross a multiple of it."""

    def __init__(self, microphone_count: int, capacity: int, *entry_shape: int) -> None:
        self._entries = np.zeros((microphone_count, capacity, *entry_shape), np.float32)
        self.capacity = capacity
        self.end = 0

    def write(self, entries: Array) -> None:
        index = self.end % self.capacity
        self._entries[:, index : index + entries.shape[1]] = entries
        self.end += entries.shape[1]

    def read(self, start: int, stop: int) -> Array:
        """Usually a view: use it before the next write."""
        index = start % self.capacity
        wrapped_count = index + stop - start - self.capacity
        if wrapped_count <= 0:
            return self._entries[:, index : index + stop - start]
        return np.concatenate([self._entries[:, index:], self._entries[:, :wrapped_count]], axis=1)
