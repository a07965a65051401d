import shutil
import subprocess
import time
from contextlib import closing

import numpy as np
import psutil

from streamfuse.audio.files import open_recording
from streamfuse.audio.source import IncompleteAudioError
from streamfuse.conventions import RATE_HZ
from tests.conftest import skip_unavailable


def synthesise_sweep(rate_hz=RATE_HZ, channels=1, duration_s=2.0):
    """(frames, channels): a chirp that reveals any time shift, different on each channel."""
    t = np.arange(round(duration_s * rate_hz))[:, None] / rate_hz
    cycles = (200 + 13 * np.arange(channels)) * t + 500 * t**2 / duration_s
    return (0.5 * np.sin(2 * np.pi * cycles) * np.sin(np.pi * t / duration_s)).astype(np.float32)


def compute_error_db(samples, expected):
    return 10 * np.log10(np.mean((samples - expected) ** 2) / np.mean(expected**2) + 1e-30)


def concatenate_blocks(blocks):
    """The samples, and for each one whether its microphone was present."""
    present = [np.broadcast_to(block.present[:, None], block.samples.shape) for block in blocks]
    return np.hstack([block.samples for block in blocks]), np.hstack(present)


def read_all(*paths, block_s=0.3):
    """Samples, presence, and the final error message, if any."""
    blocks, error_message = [], None
    with closing(open_recording(paths, block_s=block_s)) as source:
        try:
            while (block := source.read()) is not None:
                blocks.append(block)
        except IncompleteAudioError as error:
            error_message = str(error)
    return *(concatenate_blocks(blocks) if blocks else [np.zeros((0, 0))] * 2), error_message


def find_program(name):
    return shutil.which(name) or skip_unavailable(f"needs {name}")


def run_ffmpeg(*arguments):
    command = [find_program("ffmpeg"), "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def list_capture_processes(parent=None):
    return [
        child
        for child in psutil.Process(parent).children()
        if is_running(child) and "streamfuse.audio.capture.capture_process" in child.cmdline()
    ]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def estimate_pitch_hz(samples):
    spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples))))
    return spectrum.argmax() * RATE_HZ / len(samples)


class CaptureReader:
    """Drives a capture as the monitor does, and stores its blocks."""

    def __init__(self, capture):
        self.capture = capture
        self.blocks = {room: [] for room in capture.sources}

    def get_states(self, room="room"):
        return [device.state for device in self.capture.sources[room].get_device_states()]

    def get_position_s(self, room="room"):
        return sum(block.samples.shape[1] for block in self.blocks[room]) / RATE_HZ

    def wait_until(self, condition, timeout_s=30):
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            sources = self.capture.sources
            assert time.monotonic() < deadline_s, [
                source.get_device_states() for source in sources.values()
            ]
            self.capture.wait(0.1)
            for room, source in sources.items():
                if (block := source.read()).samples.size:
                    self.blocks[room].append(block)

    def wait_for_presence(self, *present, room="room"):
        blocks, initial_count = self.blocks[room], len(self.blocks[room])
        self.wait_until(
            lambda: len(blocks) > initial_count and tuple(blocks[-1].present) == present
        )

    def wait_for_pitches(self, *pitches_hz, room="room"):
        def has_pitches():
            if len(self.blocks[room]) < 5:
                return False
            samples, _ = concatenate_blocks(self.blocks[room][-5:])
            pairs = zip(samples, pitches_hz, strict=True)
            return all(abs(estimate_pitch_hz(row) - expected_hz) < 20 for row, expected_hz in pairs)

        self.wait_until(has_pitches)
