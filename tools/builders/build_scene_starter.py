"""Builds the bundled scene model, and measures for its card one built the same way less a fold.

uv run -m tools.builders.build_scene_starter streamfuse/model/scene_starter.sfm
uv run -m tools.builders.build_scene_starter --folds 1 2 3

The second form is for making choices: it measures on fold 3.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import soundfile
from scipy import signal

from streamfuse.audio.files import read_clip
from streamfuse.cli.output import show_progress
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.detection.results import SceneReport
from streamfuse.detection.scene_tracker import WINDOW_S, SceneTracker
from streamfuse.model.file import save_model
from streamfuse.model.model import Model
from streamfuse.model.recipe import load_recipe
from streamfuse.model.trimming import trim_silence
from streamfuse.names import UNKNOWN
from streamfuse.training.augmentation.acoustics import draw_background, draw_impulse_response
from streamfuse.training.augmentation.ambience import augment_scene
from streamfuse.training.train import train
from tools.support.yardstick import DATA

QUIET = "quiet_room"
TRANSIENT_KINDS = (
    "coughing sneezing laughing speech door_wood_knock door_wood_creaks footsteps dog cat clapping "
    "crying_baby clock_alarm keyboard_typing can_opening mouse_click glass_breaking car_horn"
)
# Continuous sounds that train `unknown`, and others that only test it.
UNKNOWN_KINDS = "speech chainsaw clapping crying_baby clock_alarm hen keyboard_typing pouring_water"
HELD_OUT_KINDS = "siren church_bells hand_saw brushing_teeth frog toilet_flush"
AUGMENTED_PER_CLIP = 8
QUIET_ROOMS_PER_FOLD = 180
ARTIFICIAL_PER_FOLD = 40
SCENE_DB, QUIET_DB = (-52, -18), (-85, -52)  # of full scale
WINDOW_SAMPLES = round(WINDOW_S * RATE_HZ)
KERNEL_CENTRE_COUNT = 1400  # they account for most of the 2 MB
CARD = {
    "about": "12 ambient sounds and a quiet room. These are not DCASE's places: it knows no bus, "
    "office or park. Other lasting sounds are `unknown`.",
    "data": "ESC-50 folds 1 to 4 (K. J. Piczak; CC BY-NC 3.0), LibriSpeech (Panayotov, Chen, "
    "Povey, Khudanpur; CC BY 4.0), and air conditioner and dishwasher noise (Timgrau; CC0 and "
    "its author's own), in simulated rooms. The quiet room is simulated.",
    "licence": "CC BY-NC 3.0: not for commercial use",
}


def scale_to_level(sound: Array, level_db: float) -> Array:
    return sound * np.float32(10 ** (level_db / 20) / (sound.std() + 1e-12))


def add_reverberation(sound: Array, rng: np.random.Generator) -> Array:
    """With reverberation, and a random spectral tilt for the microphone."""
    response = draw_impulse_response(rng, rng.uniform(0.15, 0.6), rng.uniform(-6, 20))
    slopes = [1, -rng.uniform(0, 0.6)], [1]
    response = signal.lfilter(*slopes[:: rng.choice([1, -1])], response)
    return signal.fftconvolve(sound, response.astype(np.float32))[: len(sound)]


class FoldSimulator:
    """The sounds of one fold, and rooms made of them."""

    def __init__(self, fold: str) -> None:
        all_clips = read_clips([DATA / "esc50/clips.csv", DATA / "speech/clips.csv"])
        self._clips = [clip for clip in all_clips if clip.fold == fold]
        self.scenes = [clip for clip in read_clips(DATA / "esc50/scenes.csv") if clip.fold == fold]
        self.noises = [read_clip(path)[0] for path in sorted((DATA / "noise/train").iterdir())]
        self.rng = np.random.default_rng(int(fold))
        self._transients = self.load_sounds(TRANSIENT_KINDS)

    def load_sounds(self, labels: str) -> list[Array]:
        clips = [[clip for clip in self._clips if clip.label == label] for label in labels.split()]
        return [
            trim_silence(read_clip(c.path)[0], RATE_HZ)
            for label_clips in clips
            for c in label_clips[:16]
        ]

    def render_in_room(self, sound: Array, sample_count: int = WINDOW_SAMPLES) -> Array:
        """A continuous sound at a random level in a random room, over its background noise."""
        level_db = self.rng.uniform(*SCENE_DB)
        noise = draw_background(self.rng, [], sample_count)
        reverberant = add_reverberation(np.resize(sound, sample_count), self.rng)
        return scale_to_level(reverberant, level_db) + scale_to_level(
            noise, level_db - self.rng.uniform(15, 45)
        )

    def render_quiet_room(self, sample_count: int = WINDOW_SAMPLES) -> Array:
        noise = draw_background(
            self.rng, self.noises if self.rng.random() < 0.5 else [], sample_count
        )
        room = scale_to_level(noise, self.rng.uniform(*QUIET_DB))
        return room + scale_to_level(
            self.rng.standard_normal(sample_count, "f4"), self.rng.uniform(-100, -75)
        )

    def synthesise_artificial(self) -> Array:
        """As featureless as a quiet room, but loud: a tone, a buzz or plain noise."""
        if self.rng.random() < 0.4:
            sound = draw_background(self.rng, [], WINDOW_SAMPLES)
        else:
            pitch_hz = np.exp(self.rng.uniform(np.log(100), np.log(4000)))
            phase = 2 * np.pi * pitch_hz / RATE_HZ * np.arange(WINDOW_SAMPLES)
            sound = np.tanh(self.rng.uniform(0.01, 3) ** 2 * np.sin(phase)).astype(np.float32)
        floor = scale_to_level(
            draw_background(self.rng, [], WINDOW_SAMPLES), self.rng.uniform(-110, -60)
        )
        return scale_to_level(sound, self.rng.uniform(-36, -12)) + floor

    def mix_sound(self, room: Array, sound: Array, start_index: int, above_db: float) -> Array:
        reverberant = add_reverberation(np.pad(sound, (0, RATE_HZ // 4)), self.rng)[
            : len(room) - start_index
        ]
        added = scale_to_level(reverberant, above_db) * room.std()
        return np.clip(
            room + np.pad(added, (start_index, len(room) - start_index - len(added))), -1, 1
        )

    def add_transients(self, room: Array) -> Array:
        """With a sound of up to 3 s in every window, 0 to 30 dB above the room."""
        mixture = room.copy()
        for start in range(0, len(room) - WINDOW_SAMPLES + 1, WINDOW_SAMPLES):
            sound = self._transients[self.rng.integers(len(self._transients))]
            sound = sound[: int(self.rng.uniform(0.5, 3) * RATE_HZ)]
            start_index = int(self.rng.integers(WINDOW_SAMPLES - RATE_HZ // 4))
            window = slice(start, start + WINDOW_SAMPLES)
            mixture[window] = self.mix_sound(
                room[window], sound, start_index, self.rng.uniform(0, 30)
            )
        return mixture

    def iterate_examples(self) -> Iterator[tuple[str, Array]]:
        for clip in self.scenes:
            sound = read_clip(clip.path)[0]
            yield clip.label, sound
            for index in range(AUGMENTED_PER_CLIP):
                room = self.render_in_room(
                    augment_scene(trim_silence(sound, RATE_HZ), RATE_HZ, self.rng)
                )
                yield clip.label, self.add_transients(room) if index % 2 else room
        for index in range(QUIET_ROOMS_PER_FOLD):
            yield (
                QUIET,
                self.add_transients(self.render_quiet_room())
                if index % 3
                else self.render_quiet_room(),
            )
        yield QUIET, np.zeros(WINDOW_SAMPLES, np.float32)
        for _ in range(ARTIFICIAL_PER_FOLD):
            yield UNKNOWN, self.synthesise_artificial()
        for sound in self.load_sounds(UNKNOWN_KINDS):
            yield UNKNOWN, np.resize(sound, WINDOW_SAMPLES)
            yield UNKNOWN, self.render_in_room(sound)


def write_clips(directory: Path, fold: str) -> list[LabelledClip]:
    clips = []
    for index, (label, samples) in enumerate(FoldSimulator(fold).iterate_examples()):
        clips.append(LabelledClip(directory / f"{fold}-{index}.wav", label, fold))
        soundfile.write(clips[-1].path, samples, RATE_HZ, "FLOAT")
    return clips


def train_scene_model(clips: list[LabelledClip]) -> Model:
    recipe = load_recipe("scene")
    first_system, *other_systems = recipe.systems
    first_system = msgspec.structs.replace(
        first_system, options=first_system.options | {"anchors": KERNEL_CENTRE_COUNT}
    )
    with show_progress() as progress:
        recipe = msgspec.structs.replace(recipe, copies=0, systems=[first_system, *other_systems])
        return train(clips, recipe, progress=progress)


def detect_scene_changes(model: Model, stream: Array) -> list[SceneReport]:
    scenes = SceneTracker(model, 1).push(stream[None], np.ones(1, bool))
    return [scene for scene in scenes if scene.changed]


def format_fraction(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({np.mean(outcomes):.0%})"


def measure_model(model: Model, fold: str) -> dict[str, str]:
    """On one microphone, with each clip of the fold looped for 21 s in a simulated room."""
    simulator, sample_count = FoldSimulator(fold), 21 * RATE_HZ
    clean = [(clip.label, read_clip(clip.path)[0]) for clip in simulator.scenes]
    rooms = [
        (label, simulator.render_in_room(trim_silence(sound, RATE_HZ), sample_count))
        for label, sound in clean
    ]
    quiet = [(QUIET, simulator.render_quiet_room(sample_count)) for _ in range(24)]
    predictions = [
        (label, room, detect_scene_changes(model, room)[-1].label) for label, room in rooms + quiet
    ]
    recognised = [(label, room) for label, room, predicted in predictions if predicted == label]
    recognised = [recognised[row] for row in simulator.rng.permutation(len(recognised))]

    steady, coughs = [], simulator.load_sounds("coughing")
    for index, (label, room) in enumerate(recognised):
        start_index = int(simulator.rng.integers(13 * RATE_HZ, 16 * RATE_HZ))
        cough = coughs[index % len(coughs)][: 2 * RATE_HZ]
        coughed = simulator.mix_sound(np.tile(room, 2), cough, start_index, 20)
        steady.append(
            [scene.label for scene in detect_scene_changes(model, coughed[: 30 * RATE_HZ])]
            == [label]
        )
    retained = [
        [
            scene.label
            for scene in detect_scene_changes(
                model, np.r_[room, simulator.add_transients(np.tile(room, 3))]
            )
        ]
        == [label]
        for label, room in recognised[:40]
    ]
    delays_s = []
    for (old, before), (new, after) in pairwise(recognised):
        if old != new:
            start_index = int(simulator.rng.integers(15 * RATE_HZ, sample_count))
            scenes = detect_scene_changes(model, np.r_[before[:start_index], after])[1:]
            shown_s = [scene.at_s for scene in scenes if scene.label == new]
            delays_s.append(min(shown_s, default=np.inf) - start_index / RATE_HZ)
    held_out_rooms = [
        simulator.render_in_room(sound, sample_count)
        for sound in simulator.load_sounds(HELD_OUT_KINDS)
    ]
    is_correct = [predicted == label for label, _, predicted in predictions]
    return {
        "clips named rightly": format_fraction(
            [model.classify(x).label == label for label, x in clean]
        ),
        "scenes in rooms named rightly": format_fraction(is_correct[: len(rooms)]),
        "quiet rooms named rightly": format_fraction(is_correct[len(rooms) :]),
        "unchanged by a cough 20 dB above": format_fraction(steady),
        "unchanged by a minute with a sound every 5 s": format_fraction(retained),
        "changes shown within 15 s": format_fraction([delay_s <= 15 for delay_s in delays_s]),
        "median delay of a change": f"{np.median(delays_s):.1f} s",
        "untrained kinds called unknown": format_fraction(
            [detect_scene_changes(model, room)[-1].label == UNKNOWN for room in held_out_rooms]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--folds", nargs="+", default=["1", "2", "3", "4"])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        clips = [clip for fold in args.folds for clip in write_clips(Path(directory), fold)]
        held_out = args.folds[-1]
        metrics = measure_model(
            train_scene_model([clip for clip in clips if clip.fold != held_out]), held_out
        )
        print(f"| Measure on fold {held_out} | Result |\n|---|---|")
        print("\n".join(f"| {name} | {result} |" for name, result in metrics.items()))
        if args.out:
            model = train_scene_model(clips)
            card = CARD | {f"measured on fold {held_out}, built without it": metrics} | model.card
            save_model(replace(model, card=card), args.out)


if __name__ == "__main__":
    main()
