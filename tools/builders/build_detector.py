"""Trains the frame detector of a bundled model. It is seeded, and resumes where it stopped.

    python -m tools.builders.build_detector WORK open
    python -m tools.builders.build_detector WORK starter --initial MODEL [--average]

It needs the `train` extra, and uses a GPU if there is one. `open` is trained from scratch on the
clips that allow commercial use and on synthesised sounds. `starter` continues the frame detector of
the model file MODEL on every clip. Both use only the `train` split of `corpora`. WORK receives
NAME.onnx, and NAME.json with the names of the graph's outputs.

`--average` takes the mean with MODEL's weights. It helps if MODEL had data that this run lacks.
`--without` leaves labels and their sounds out, for a model that is then taught them.
"""

import argparse
import copy
import json
import pickle
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import soundfile
import torch
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from streamfuse.conventions import Progress
from streamfuse.model.file import load_model
from streamfuse.names import SPEECH
from streamfuse.training.detector.fit import DetectorFit
from streamfuse.training.detector.graph_weights import load_graph_weights
from streamfuse.training.detector.loss import compute_loss, compute_peaks
from streamfuse.training.detector.mixer import Batch, Mixer
from streamfuse.training.detector.network import Network
from streamfuse.training.detector.recipe import DetectorRecipe, load_detector_recipe
from streamfuse.training.detector.sampling import INTELLIGIBLE_SPEECH
from streamfuse.training.detector.sounds import Sound, SoundInfo, prepare_sounds, synthesise_sounds
from tools.builders.corpora import LABELS, Clip, list_clips
from tools.builders.weight_averaging import average_weights, refit_outputs

RECIPE_PATH = Path(__file__).with_name("detector.toml")
CONTINUATION_PATH = RECIPE_PATH.with_name("continuation.toml")
OUTPUTS = [*LABELS, INTELLIGIBLE_SPEECH]
# Outdoor recordings and songs, which often hold words that their labels do not mention.
_SOURCES_WITH_SPEECH = ("UrbanSound8K", "UltraStar-Deluxe/songs")
# Miscellaneous effects whose file names match these may hold the label.
_MIXED_KINDS = ("ambience", "animal", "effect")
_UNCERTAIN_BY_PATTERN = {
    "voice|human|speak|chatter|crowd|cheer|prince|seen-": SPEECH,
    "cheer": "clapping",
    "silverware|ceramic|bowl|plate|glass": "dishes",
    "howl|wolf|fox|dog|cerberus": "dog_bark",
    "door|open|close|slam": "door",
    "walk|step": "footsteps",
    "glass|breaking": "glass_break",
    "phone": "phone_ring",
    "scream": "scream",
    "water|splash|toilet": "water",
}
_VALIDATION_BATCHES = 24


def _prepare_clip(recipe: DetectorRecipe, clip: Clip) -> list[Sound]:
    uncertain = {*clip.also, *[SPEECH] * (clip.source in _SOURCES_WITH_SPEECH)}
    if clip.kind in _MIXED_KINDS:
        name = clip.origin.rpartition("/")[2].lower()
        uncertain |= {label for p, label in _UNCERTAIN_BY_PATTERN.items() if re.search(p, name)}
    info = SoundInfo(clip.label, clip.kind, clip.source, clip.group, tuple(sorted(uncertain)))
    samples = soundfile.read(clip.path, dtype="float32")[0]
    return prepare_sounds(samples, info, recipe.get_class(clip.label, clip.kind))


def _load_cached(path: Path, make_sounds: Callable[[Callable], Iterable[Sound]]) -> list[Sound]:
    if not path.exists():
        with threadpool_limits(1), ProcessPoolExecutor() as pool:
            sounds = list(make_sounds(partial(pool.map, chunksize=4)))
        path.with_suffix(".partial").write_bytes(pickle.dumps(sounds))
        path.with_suffix(".partial").replace(path)
    return pickle.loads(path.read_bytes())


def load_synthesised(work_directory: Path, recipe: DetectorRecipe) -> list[Sound]:
    return _load_cached(work_directory / "synthesised.pickle", partial(synthesise_sounds, recipe))


def load_recorded(
    work_directory: Path, recipe: DetectorRecipe, name: str, split: str
) -> list[Sound]:
    """The sounds of `split` that the model `name` may use."""
    clips, prepare = list_clips(split, name == "open"), partial(_prepare_clip, recipe)
    return _load_cached(
        work_directory / f"{name}-{split}.pickle",
        lambda map_tasks: (sound for sounds in map_tasks(prepare, clips) for sound in sounds),
    )


def draw_validation_batches(
    sounds: list[Sound], recipe: DetectorRecipe, network: Network
) -> list[Batch]:
    recipe = msgspec.structs.replace(recipe, bank_size=1024)
    mixer = Mixer(sounds, recipe, network.outputs, network.head.weight.device)
    return [mixer.draw_batch(3 * step) for step in range(_VALIDATION_BATCHES)]


@torch.no_grad()
def score_network(network: Network, batches: list[Batch]) -> dict[str, float]:
    """The loss, and each output's average precision over the mixtures' true and false peaks."""
    batch = Batch(*map(torch.cat, zip(*batches, strict=True)))
    logits = torch.cat([network(part.mel)[0] for part in batches])
    peaks = (part.T.cpu().numpy() for part in compute_peaks(logits, batch, len(OUTPUTS)))
    precisions = {
        name: average_precision_score(
            np.r_[false * 0, true[occurs] * 0 + 1], np.r_[false, true[occurs]]
        )
        for name, false, true, occurs in zip(OUTPUTS, *peaks, strict=True)
        if occurs.any()
    }
    loss = compute_loss(logits, batch, len(OUTPUTS)).item()
    return {"loss": loss, "mean": np.mean(list(precisions.values())), **precisions}


def load_initial_network(path: Path) -> Network:
    detector = load_model(path).detector
    network = load_graph_weights(detector.graph)
    network.outputs[: len(detector.labels)] = detector.labels
    network.replace_outputs([*detector.labels, network.outputs[detector.speech_output]])
    network.outputs[-1] = INTELLIGIBLE_SPEECH
    return network


def _print_scores(title: str, network: Network, batches: list[Batch]) -> None:
    scores = score_network(network, batches)
    print(f"{title}:", *(f"{name} {score:.3f}" for name, score in scores.items()), flush=True)


def _report_validation(fit: DetectorFit, batches: list[Batch]) -> Progress:
    def report(_: str, step: float, total: float) -> None:
        if step % max(1, total // 10) == 0:
            _print_scores(f"step {step}", fit.trainer.average, batches)

    return report


def build_detector(
    name: str,
    work_directory: Path,
    recipe: DetectorRecipe,
    initial: Network | None,
    without: list[str],
    is_averaged: bool,
) -> None:
    sounds = load_recorded(work_directory, recipe, name, "train") + load_synthesised(
        work_directory, recipe
    )
    sounds = [sound for sound in sounds if sound.info.label not in without]
    fit = DetectorFit(sounds, OUTPUTS, recipe, copy.deepcopy(initial))
    del sounds  # the mixer has a copy of these gigabytes
    validation_sounds = load_recorded(work_directory, recipe, name, "validation")
    batches = draw_validation_batches(validation_sounds, recipe, fit.trainer.average)
    fit.run_steps(work_directory / f"{name}.checkpoint", _report_validation(fit, batches))
    if initial and is_averaged:
        network = fit.trainer.average
        average_weights(network, initial)
        new_outputs = [name for name in OUTPUTS if name not in initial.outputs]
        refit_outputs(network, [*new_outputs, INTELLIGIBLE_SPEECH], fit.mixer, len(OUTPUTS))
        _print_scores("averaged", network, batches)
    outputs = [output for output in OUTPUTS if output not in without]
    (work_directory / f"{name}.json").write_text(json.dumps(outputs))
    (work_directory / f"{name}.onnx").write_bytes(fit.export_graph(outputs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("name", choices=("open", "starter"))
    parser.add_argument("--initial", type=Path, metavar="MODEL")
    parser.add_argument("--average", action="store_true")
    parser.add_argument("--recipe", type=Path, action="append", default=[], help="overrides")
    parser.add_argument("--without", nargs="+", default=[], choices=LABELS, metavar="LABEL")
    args = parser.parse_args()
    if args.average and not args.initial:
        parser.error("--average needs --initial")
    args.work_directory.mkdir(parents=True, exist_ok=True)
    initial = args.initial and load_initial_network(args.initial)
    recipe_paths = [RECIPE_PATH, *[CONTINUATION_PATH] * bool(initial), *args.recipe]
    recipe = load_detector_recipe(*recipe_paths)
    build_detector(args.name, args.work_directory, recipe, initial, args.without, args.average)


if __name__ == "__main__":
    main()
