"""Test signals for whole runs."""

import csv
import struct

import numpy as np
import soundfile

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.clips import read_clips

SOUNDS = ("coughing", "door_wood_knock", "dog", "sneezing", "glass_breaking", "laughing")
_CLIP_S = 1.5
# Seconds: a beep, from one beep to the next, the beeps in a group, and the whole cycle.
PATTERNS = {"smoke": (0.5, 1.0, 3, 4.0), "co": (0.1, 0.2, 4, 5.7)}


def mix_real_sounds(shared, length_s, microphones=4, seed=0, every_s=3.0):
    """Real sounds over faint noise, and the times at which they begin.

    The first comes after 4 s, when the noise floor is known.
    """
    rng = np.random.default_rng(seed)
    directory = shared / "data" / "esc50"
    with (directory / "clips.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["fold"] == "4"]
    paths = [directory / row["path"] for row in rows if row["label"] in SOUNDS]
    samples = rng.normal(0, 0.001, (microphones, round(length_s * RATE_HZ))).astype(np.float32)
    onsets_s = np.arange(4 + rng.uniform(0, every_s / 2), length_s - 2 * _CLIP_S, every_s)
    for onset_s in onsets_s:
        clip = soundfile.read(paths[rng.integers(len(paths))], dtype="float32")[0]
        clip /= np.abs(clip).max()
        clip = clip[np.argmax(np.abs(clip) > 0.1) :][: round(_CLIP_S * RATE_HZ)]
        start_index = round(onset_s * RATE_HZ)
        samples[:, start_index : start_index + len(clip)] += (
            rng.uniform(0.1, 0.4, (microphones, 1)) * clip
        )
    return samples, onsets_s


def synthesise_noise(length_s, microphones=2, seed=0):
    shape = (microphones, round(length_s * RATE_HZ))
    return np.random.default_rng(seed).normal(0, 0.001, shape).astype(np.float32)


def synthesise_endless_beeps(length_s=60):
    """Noise for 4 s, then beeps with no pause long enough to end them."""
    samples = synthesise_noise(length_s)
    time_s = np.arange(samples.shape[1]) / RATE_HZ
    return samples + 0.2 * np.sin(2 * np.pi * 2000 * time_s) * (time_s % 0.3 < 0.15) * (time_s > 4)


def synthesise_beep_pattern(
    length_s, beep_s, period_s, beeps, cycle_s, pitch_hz=3100, start_s=0.0, slowness=1.0
):
    times = np.arange(round(length_s * RATE_HZ)) / RATE_HZ
    cycle_time_s = (times / slowness + start_s) % cycle_s
    wave = np.sin(2 * np.pi * pitch_hz * times)
    if pitch_hz < 1000:
        wave = sum(np.sin(2 * np.pi * n * pitch_hz * times) / n for n in (1, 3, 5, 7, 9))
    return (
        wave / wave.std() * (cycle_time_s < beeps * period_s) * (cycle_time_s % period_s < beep_s)
    )


def mix_television(shared, length_s, seed):
    """Talk over music that never stop, on one microphone."""
    rng, length = np.random.default_rng(seed), length_s * RATE_HZ
    samples = synthesise_noise(length_s, 1, seed)
    for corpus, label, level in (("speech", "speech", 0.02), ("home", "music", 0.014)):
        clips = [c for c in read_clips(shared / "data" / corpus / "clips.csv") if c.label == label]
        parts = [read_clip(clips[n].path)[0] for n in rng.integers(len(clips), size=length_s // 4)]
        samples += np.resize(np.concatenate([part * level / part.std() for part in parts]), length)
    return samples


def write_audio(path, samples):
    soundfile.write(path, samples.T, RATE_HZ, "PCM_16")
    return path


def build_pipe_header(microphones):
    """The header of a WAV of unknown length, as `ffmpeg` pipes it."""
    frame_bytes = 2 * microphones
    layout = (16, 1, microphones, RATE_HZ, RATE_HZ * frame_bytes, frame_bytes, 16)
    return (
        b"RIFF\xff\xff\xff\xffWAVEfmt " + struct.pack("<IHHIIHH", *layout) + b"data\xff\xff\xff\xff"
    )


def encode_pcm(samples):
    return (samples.T * 32767).round().astype("<i2").tobytes()
