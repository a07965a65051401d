"""Returns freed memory to the operating system."""

import ctypes
import time

_TRIM_INTERVAL_S = 10.0


class HeapTrimmer:
    """glibc retains the heap of a burst, such as a backlog of audio or a page of history."""

    def __init__(self) -> None:
        try:
            self._trim = getattr(ctypes.CDLL("libc.so.6"), "malloc_trim", None)
        except OSError:  # another C library
            self._trim = None
        self._due_s = 0.0

    def poll(self) -> None:
        if self._trim and time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + _TRIM_INTERVAL_S
            self._trim(ctypes.c_size_t(0))
