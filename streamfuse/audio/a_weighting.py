"""The A frequency weighting of IEC 61672-1 at `RATE_HZ`.

The recursive filter runs on blocks, as matrix products. That is several times faster than
`scipy.signal.sosfilt` or FFT convolution, and replay does not have to import SciPy.
"""

import numpy as np

from streamfuse.conventions import RATE_HZ, Array

BLOCK_SAMPLES = 32
WARM_UP_SAMPLES = 2048  # truncating the impulse response here is negligible even at 10 Hz

_HIGH_PASS_POLES_HZ = np.array([737.86, 107.65, 20.6, 20.6])
_LOW_PASS_POLE_HZ = 12194.0  # a double pole
_REFERENCE_HZ = 1000.0
_MATCHED_HZ = 6300.0


def compute_power_gain(frequency_hz: Array) -> Array:
    """The standard's analogue response, which is 1 at 1 kHz."""
    squares = np.square(np.append(frequency_hz, _REFERENCE_HZ))
    high_pass = (squares[:, None] / (squares[:, None] + _HIGH_PASS_POLES_HZ**2)).prod(axis=1)
    gain = high_pass / (1 + squares / _LOW_PASS_POLE_HZ**2) ** 2
    return gain[:-1] / gain[-1]


def _design_sections() -> tuple[list[tuple[float, float]], float]:
    """The (zero, pole) of each first-order section by the matched Z-transform, and the gain."""
    sections = [(1.0, pole) for pole in np.exp(-2 * np.pi * _HIGH_PASS_POLES_HZ / RATE_HZ)]
    # The low-pass poles lie above the Nyquist frequency. One zero replaces them, with the same
    # attenuation at _MATCHED_HZ: |1 - zero / z|^2 = attenuation * (1 - zero)^2.
    attenuation = (1 + (_MATCHED_HZ / _LOW_PASS_POLE_HZ) ** 2) ** -2
    half_sum = (np.cos(2 * np.pi * _MATCHED_HZ / RATE_HZ) - attenuation) / (1 - attenuation)
    sections.append((half_sum + np.sqrt(half_sum**2 - 1), 0.0))
    z = np.exp(2j * np.pi * _REFERENCE_HZ / RATE_HZ)
    return sections, 1 / abs(np.prod([(z - zero) / (z - pole) for zero, pole in sections]))


def _build_block_matrix() -> Array:
    """Maps a row of (input samples, initial state) to (output samples, final state)."""
    sections, gain = _design_sections()
    columns = list(np.eye(BLOCK_SAMPLES + len(sections)))
    for sample_index in range(BLOCK_SAMPLES):
        signal = gain * columns[sample_index]
        for state_index, (zero, pole) in enumerate(sections, BLOCK_SAMPLES):
            output = signal + columns[state_index]
            columns[state_index], signal = pole * output - zero * signal, output
        columns[sample_index] = signal
    return np.column_stack(columns)


def _convert_to_float32(matrix: Array) -> Array:
    """Flushes negligible entries, whose products would be slow subnormal numbers."""
    return np.where(np.abs(matrix) < 1e-12, 0, matrix).astype(np.float32)


_MATRIX = _build_block_matrix()
_INPUT_TO_OUTPUT = _convert_to_float32(_MATRIX[:BLOCK_SAMPLES, :BLOCK_SAMPLES])
_INPUT_TO_STATE = _convert_to_float32(_MATRIX[:BLOCK_SAMPLES, BLOCK_SAMPLES:])
_STATE_TO_OUTPUT = _convert_to_float32(_MATRIX[BLOCK_SAMPLES:, :BLOCK_SAMPLES])
_STATE_TRANSITIONS = {
    lag: _convert_to_float32(np.linalg.matrix_power(_MATRIX[BLOCK_SAMPLES:, BLOCK_SAMPLES:], lag))
    for lag in (
        2**exponent for exponent in range((WARM_UP_SAMPLES // BLOCK_SAMPLES).bit_length() - 1)
    )
}
_BLOCK_MEAN = np.full(BLOCK_SAMPLES, 1 / BLOCK_SAMPLES, np.float32)


def compute_block_power(samples: Array) -> Array:
    """The mean square of the weighted signal in each block. Overwrites the float32 `samples`.

    The signal is taken as constant before its first sample, so a DC offset causes no transient.
    """
    samples -= samples[0]
    blocks = samples.reshape(-1, BLOCK_SAMPLES)
    states = blocks @ _INPUT_TO_STATE
    for lag, transition in _STATE_TRANSITIONS.items():  # a prefix scan over the blocks
        states[lag:] += states[:-lag] @ transition
    output = blocks @ _INPUT_TO_OUTPUT
    output[1:] += np.matmul(states[:-1], _STATE_TO_OUTPUT, out=blocks[1:])
    return np.square(output, out=output) @ _BLOCK_MEAN
