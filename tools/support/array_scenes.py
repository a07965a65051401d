"""Real sounds and a stereo television in a simulated room, in the format of `score_arrays.py`."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile as sf

from streamfuse.conventions import RATE_HZ, Array
from tools.support.room_simulation import SimulatedRoom, convolve_response
from tools.support.yardstick import DATA

# isort: split
from render_homes import BACKGROUNDS, TELEVISION_DB, TONE_DB, at_level, bed, faded, trimmed

_LOUDSPEAKER_SPACING_M = 0.9
_MIN_SEPARATION_DEG = 25
_WALL_CLEARANCE_M = 0.3
_ENROLMENT_SPEED_M_S, _SPEED_M_S = 343.0, 345.0  # the room is 3 degrees Celsius warmer later
_TUNING_LABELS = {"baby_cry", "cat_meow", "cough", "dog_bark", "doorbell", "footsteps", "knock"}
_TUNING_LABELS |= {"glass_break", "keyboard", "laughter", "siren", "sneeze", "snoring", "water"}


@dataclass(frozen=True)
class ClipSet:
    sounds: list[tuple[str, Path]]
    talk: list[Path]
    music: list[Path]


def list_clips(name: str) -> ClipSet:
    """`field` is scored; `extra` shares no clip with it, and is the set for tuning."""
    paths = defaultdict(list)
    for row in csv.DictReader((DATA / name / "clips.csv").read_text().splitlines()):
        paths[row["label"]].append(DATA / name / row["path"])
    labels = set(paths) - BACKGROUNDS - {"alarm"} if name == "field" else _TUNING_LABELS
    sounds = [(label, path) for label in sorted(labels) for path in paths[label][:40]]
    return ClipSet(sounds, paths["talk"] or paths["speech"], paths["music"])


class ArrayScene:
    """A random room with `array_m`, (microphones, 3), about its centre of coordinates."""

    def __init__(
        self,
        array_m: Array,
        rt60_s: float,
        distances_m: tuple[float, float],
        clips: ClipSet,
        rng: np.random.Generator,
    ) -> None:
        self._clips, self._rng, self._distances_m = clips, rng, distances_m
        size_m = rng.uniform([5.5, 4.5, 2.5], [8, 6, 3])
        self._centre_m = size_m * rng.uniform([0.35, 0.35, 0.28], [0.65, 0.65, 0.4])
        self._room = SimulatedRoom(size_m, rt60_s, self._centre_m + array_m)
        self._television_deg, centre_m = self._draw_position(_LOUDSPEAKER_SPACING_M / 2)
        angle = np.radians(self._television_deg)
        offset_m = _LOUDSPEAKER_SPACING_M / 2 * np.array([-np.sin(angle), np.cos(angle), 0])
        self._loudspeakers_m = centre_m + offset_m, centre_m - offset_m

    def write_enrolment(self, path: Path, duration_s: float = 20) -> None:
        responses = self._compute_television_responses(_ENROLMENT_SPEED_M_S)
        self._write_audio(path, self._render_programme(0, round(duration_s * RATE_HZ), responses))

    def write_recording(self, path: Path, sound_count: int, television: bool) -> None:
        """With `television`, it plays throughout, and plays a third of the sounds."""
        rng, rows = self._rng, []
        selected = [self._clips.sounds[n] for n in rng.choice(len(self._clips.sounds), sound_count)]
        sounds = [faded(trimmed(sf.read(clip)[0])[: 5 * RATE_HZ], 0.005) for _, clip in selected]
        starts = np.cumsum([8 * RATE_HZ, *(len(samples) + 4 * RATE_HZ for samples in sounds)])
        mixture = np.zeros((len(self._room.microphones_m), starts[-1]), np.float32)
        if television:
            responses = self._compute_television_responses(_SPEED_M_S)
            mixture += self._render_programme(1, starts[-1], responses)
        for (label, _), samples, start in zip(selected, sounds, starts, strict=False):
            if television and rng.random() < 1 / 3:
                source, azimuth_deg = "television", self._television_deg
                response = _pan_response(responses, rng.uniform(0.15, 0.85))
            else:
                source, (azimuth_deg, position_m) = "room", self._draw_room_position(television)
                response = self._room.compute_response(position_m, _SPEED_M_S)
            level_db = TELEVISION_DB + rng.uniform(0, 6)
            signal = _scale_to_level(convolve_response(samples, response), level_db)
            mixture[:, start : start + signal.shape[1]] += signal
            times_s = start / RATE_HZ, (start + len(samples)) / RATE_HZ
            rows.append((*times_s, label, round(azimuth_deg, 1), source))
        self._write_audio(path, mixture)
        with path.with_suffix(".csv").open("w", newline="") as file:
            header = "onset", "offset", "label", "azimuth_deg", "source"
            csv.writer(file).writerows([header, *rows])

    def _draw_position(self, margin_m: float = 0.0) -> tuple[float, Array]:
        """Azimuths avoid 0, where the scorer's difference would wrap around."""
        clearance_m = _WALL_CLEARANCE_M + margin_m
        while True:
            azimuth_deg = self._rng.uniform(15, 345)
            angle, distance_m = np.radians(azimuth_deg), self._rng.uniform(*self._distances_m)
            position_m = self._centre_m + distance_m * np.array([np.cos(angle), np.sin(angle), 0])
            position_m[2] = self._rng.uniform(0.4, 1.7)
            if np.all(np.minimum(position_m, self._room.size_m - position_m)[:2] > clearance_m):
                return azimuth_deg, position_m

    def _draw_room_position(self, television: bool) -> tuple[float, Array]:
        while True:
            azimuth_deg, position_m = self._draw_position()
            separation_deg = abs((azimuth_deg - self._television_deg + 180) % 360 - 180)
            if not television or separation_deg >= _MIN_SEPARATION_DEG:
                return azimuth_deg, position_m

    def _compute_television_responses(self, speed_m_s: float) -> list[Array]:
        return [
            self._room.compute_response(position_m, speed_m_s)
            for position_m in self._loudspeakers_m
        ]

    def _render_programme(self, part: int, sample_count: int, responses: list[Array]) -> Array:
        """Talk in the centre, and independent music to the left and to the right."""
        signal = np.zeros((len(responses[0]), sample_count), np.float32)
        talk, music = self._clips.talk, self._clips.music
        for paths, level_db, pan in (talk, -30, 0.5), (music, -36, 0.15), (music, -36, 0.85):
            clips = [sf.read(path)[0] for path in self._rng.choice(paths[part::2], 12)]
            samples = bed(clips, sample_count, level_db, self._rng)
            signal += convolve_response(samples, _pan_response(responses, pan))[:, :sample_count]
        return _scale_to_level(signal, TELEVISION_DB)

    def _write_audio(self, path: Path, samples: Array) -> None:
        noise = 10 ** (TONE_DB / 20) * self._rng.standard_normal(samples.shape, np.float32)
        sf.write(path, (samples + noise).clip(-1, 1).T, RATE_HZ)


def _pan_response(responses: list[Array], pan: float) -> Array:
    """Constant-power panning, from 0 for the left loudspeaker to 1 for the right."""
    angle = pan * np.pi / 2
    return float(np.cos(angle)) * responses[0] + float(np.sin(angle)) * responses[1]


def _scale_to_level(signal: Array, level_db: float) -> Array:
    return signal * np.float32(np.abs(at_level(signal[0], level_db)).max() / abs(signal[0]).max())
