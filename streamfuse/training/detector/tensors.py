"""Moves NumPy's random draws to the device, so that one seed serves the CPU and the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """The tails of faded excerpts are subnormal numbers, which a CPU computes slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def copy_to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Floats become float32. A copy to a GPU does not wait for its queued work."""
    array = np.ascontiguousarray(values)
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == float else array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def select_rows(rng: np.random.Generator, row_count: int, fraction: float) -> np.ndarray:
    """Random rows, at least one. Their number is fixed, so that a GPU reuses its FFT plans."""
    return rng.permutation(row_count)[: max(1, round(fraction * row_count))]
