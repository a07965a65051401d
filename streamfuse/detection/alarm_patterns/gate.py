"""The only analysis that runs on every channel at every step: which tones deserve a search."""

from typing import NamedTuple

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES
from streamfuse.conventions import Array
from streamfuse.model.detector.spectrum import BIN_HZ

BLOCK_FRAMES = 8
STEP_BLOCKS = ANALYSIS_BLOCK_FRAMES // BLOCK_FRAMES
MIN_HORN_HZ, MAX_HORN_HZ = 2330, 4170
POWER_FLOOR = np.float32(1e-14)  # below the quantisation noise of 16-bit audio
ODD_HARMONICS, EVEN_HARMONICS = np.array([1, 3, 5, 7, 9]), np.array([2, 4, 6, 8])
FLANK_BINS = 4  # clear of the Hann window's main lobe

_HORN_BINS = slice(round(MIN_HORN_HZ / BIN_HZ), round(MAX_HORN_HZ / BIN_HZ) + 1)
_SQUARE_PITCHES_HZ = np.arange(465, 576, 3.5)  # the ninth harmonic moves one bin per entry
_BIN_COUNT = 170
RUMBLE_BINS = 8
_MIN_HORN_SALIENCE = 0.06
_MIN_SQUARE_SALIENCE_DB = 9.5
_MIN_SQUARE_MATCHES = 2  # pairs of a block and a pitch
MIN_SQUARE_FRACTION = 0.1  # of the power, in the odd harmonics' peak bins


class Candidate(NamedTuple):
    channel: int
    pitch_hz: float
    block_mask: int  # bit i is set if the tone is salient in block i of the step


def to_bins(frequency_hz: Array | float) -> Array:
    return np.rint(np.asarray(frequency_hz) / BIN_HZ).astype(int)


def _build_comb() -> Array:
    """Maps log power to the prominence in dB of the odd harmonics, less that of the even ones."""
    comb = np.zeros((_BIN_COUNT, len(_SQUARE_PITCHES_HZ)), np.float32)
    for column, pitch_hz in zip(comb.T, _SQUARE_PITCHES_HZ, strict=True):
        for harmonics, sign in ((ODD_HARMONICS, 1), (EVEN_HARMONICS, -1)):
            bins, weight = to_bins(harmonics * pitch_hz), sign * 10 / np.log(10) / len(harmonics)
            column[bins] += weight
            column[np.r_[bins - FLANK_BINS, bins + FLANK_BINS]] -= weight / 2
    return comb


_COMB = _build_comb()
_ODD_BINS = to_bins(np.outer(_SQUARE_PITCHES_HZ, ODD_HARMONICS))
_ODD_SUMS = np.eye(_BIN_COUNT, dtype=np.float32)[:, _ODD_BINS].sum(axis=2) / MIN_SQUARE_FRACTION
_BLOCK_BITS = 1 << np.arange(STEP_BLOCKS)
_BLOCK_WEIGHTS = np.ones(BLOCK_FRAMES, np.float32)
_BAND_SUMS = np.zeros((_BIN_COUNT, 2), np.float32)
_BAND_SUMS[_HORN_BINS, 0], _BAND_SUMS[RUMBLE_BINS:, 1] = _MIN_HORN_SALIENCE, 1


def find_candidates(power: Array, channel: int) -> list[Candidate]:
    """At most one horn tone and one square wave in one step of (frames, bins)."""
    blocks = _BLOCK_WEIGHTS @ power.reshape(STEP_BLOCKS, BLOCK_FRAMES, -1)[..., :_BIN_COUNT]
    blocks += POWER_FLOOR
    candidates = []
    # Salience is the sum of each bin's fraction of the horn band times its fraction of the total.
    band_powers, horn_blocks = blocks.dot(_BAND_SUMS), blocks[:, _HORN_BINS]
    is_salient = np.vecdot(horn_blocks, horn_blocks) > band_powers[:, 0] * band_powers[:, 1]
    if np.count_nonzero(is_salient):
        peak_bin = _HORN_BINS.start + int(is_salient.dot(horn_blocks).argmax())
        candidates.append(Candidate(channel, peak_bin * BIN_HZ, int(is_salient.dot(_BLOCK_BITS))))
    saliences_db = np.log(blocks).dot(_COMB)
    if saliences_db.item(saliences_db.argmax()) > _MIN_SQUARE_SALIENCE_DB:
        is_square = saliences_db > _MIN_SQUARE_SALIENCE_DB
        is_square &= blocks.dot(_ODD_SUMS) > band_powers[:, 1:]
        if np.count_nonzero(is_square) >= _MIN_SQUARE_MATCHES:
            is_salient = is_square.any(axis=1)
            pitch_hz = float(_SQUARE_PITCHES_HZ[is_salient.dot(saliences_db).argmax()])
            candidates.append(Candidate(channel, pitch_hz, int(is_salient.dot(_BLOCK_BITS))))
    return candidates
