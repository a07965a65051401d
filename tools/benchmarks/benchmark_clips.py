"""Clip accuracy and CPU time of streamfuse beside pyAudioAnalysis, openSMILE and YAMNet.

The peers are not dependencies. From the repository's root:

    uv run --with pyAudioAnalysis==0.3.14 --with opensmile --with eyed3 --with pydub --with tqdm \\
        --python 3.11 -m tools.benchmarks.benchmark_clips ../shared/data/vocal/clips.csv \\
        --yamnet ../shared/data/yamnet/yamnet.tflite
    uv run -m tools.benchmarks.benchmark_clips ../shared/data/vocal/clips.csv --only recipes

Each set of features is taken from clips at one peak level and without the silence at their ends,
which suits the peers best. It is standardised, and goes into one RBF SVM (C = 10). Recipes get the
clips as they are. Speed is seconds of whole clips per CPU second on one thread, decoding and
training left out: for a set of features their extraction alone, and for a recipe the whole of
`Model.classify`.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.model.features.extractor import extract_features
from streamfuse.model.trimming import trim_silence
from streamfuse.runtime.workers.tasks import open_task_map
from streamfuse.training.folds import assign_outer_folds
from streamfuse.training.train import encode_labels, train

TEMKO = "Temko's 88 statistics"
YAMNET_WINDOW = 15_600


def extract_py_audio_analysis(samples: Array) -> Array:
    from pyAudioAnalysis import ShortTermFeatures

    frames, _ = ShortTermFeatures.feature_extraction(samples * 32768, RATE_HZ, 800, 400)
    return np.r_[frames.mean(1), frames.std(1)]


def build_open_smile_extractor() -> Callable[[Array], Array]:
    import opensmile

    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    return lambda samples: smile(samples, RATE_HZ).ravel()


def build_yamnet_extractor(path: Path) -> Callable[[Array], Array]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    source, sink = interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def extract(samples: Array) -> Array:
        padded = np.pad(samples, (0, max(0, YAMNET_WINDOW - len(samples))))
        scores = []
        for start in range(0, len(padded) - YAMNET_WINDOW + 1, YAMNET_WINDOW // 2):
            window = padded[start : start + YAMNET_WINDOW]
            interpreter.set_tensor(source["index"], window.reshape(source["shape"]))
            interpreter.invoke()
            scores.append(interpreter.get_tensor(sink["index"]).ravel())
        clipped = np.clip(scores, 1e-6, 1 - 1e-6)
        logits = np.log(clipped / (1 - clipped))
        return np.r_[logits.mean(0), logits.max(0)]

    return extract


def extract_temko(samples: Array) -> Array:
    return extract_features(samples[None], ["temko.all:temko"], RATE_HZ)["temko.all:temko"][0]


def build_extractors(yamnet_path: Path | None) -> dict[str, Callable[[Array], Array]]:
    peers = {
        "pyAudioAnalysis": extract_py_audio_analysis,
        "openSMILE ComParE": build_open_smile_extractor(),
    }
    return (
        peers
        | ({"YAMNet logits": build_yamnet_extractor(yamnet_path)} if yamnet_path else {})
        | {TEMKO: extract_temko}
    )


def measure_svm_accuracy(rows: Sequence[Array], targets: Array, folds: Array) -> float:
    # Without the clipping, one outlier among openSMILE's 6,373 spoils a clip's kernel.
    clipping = FunctionTransformer(lambda values: values.clip(-5, 5))
    pipeline = make_pipeline(StandardScaler(), clipping, SVC(C=10))
    predictions = cross_val_predict(
        pipeline, np.nan_to_num(rows), targets, cv=PredefinedSplit(folds)
    )
    return (predictions == targets).mean()


def run_timed(function: Callable[[Array], Any], audios: Sequence[Array]) -> tuple[list[Any], float]:
    function(audios[0])  # warm-up: building tables and caches is not timed
    start_s = time.process_time()
    results = [function(audio) for audio in audios]
    return results, time.process_time() - start_s


def measure_recipe(
    recipe: str,
    pretrained: Path | None,
    clips: list[LabelledClip],
    audios: list[Array],
    folds: Array,
    map_tasks: Callable[..., Iterable[Any]],
) -> tuple[float, float]:
    """Accuracy, and the CPU seconds spent classifying."""
    correct_count, cpu_s = 0, 0.0
    for fold in np.unique(folds):
        training = [clips[row] for row in np.flatnonzero(folds != fold)]
        model = train(training, recipe, pretrained, map_tasks=map_tasks)
        rows = np.flatnonzero(folds == fold)
        resampled_clips = [
            soxr.resample(audios[row], RATE_HZ, model.recipe.rate_hz) for row in rows
        ]
        predictions, elapsed_s = run_timed(model.classify, resampled_clips)
        correct_count += sum(
            v.label == clips[row].label for v, row in zip(predictions, rows, strict=True)
        )
        cpu_s += elapsed_s
    return correct_count / len(clips), cpu_s


def compare_systems(data: Path, arguments: argparse.Namespace) -> None:
    clips = read_clips(data)
    _, targets = encode_labels(clips)
    folds = np.unique(assign_outer_folds(clips, targets), return_inverse=True)[1]
    audios = [read_clip(clip.path)[0] for clip in clips]
    duration_s = sum(map(len, audios)) / RATE_HZ
    print(f"\n{data}: {len(clips)} clips, {duration_s:.0f} s\n")
    print("| System | Accuracy, % | CPU, s | Audio per CPU second, s |\n|---|---|---|---|")

    def print_row(name: str, accuracy: float, cpu_s: float) -> None:
        print(
            f"| {name} | {100 * accuracy:.1f} | {cpu_s:.2f} | {duration_s / cpu_s:.0f} |",
            flush=True,
        )

    costs_s = {}
    if arguments.only != "recipes":
        sounds = [trim_silence(audio, RATE_HZ) for audio in audios]
        normalised = [sound * (0.9 / max(np.abs(sound).max(), 1e-9)) for sound in sounds]
        for name, extract in build_extractors(arguments.yamnet).items():
            rows, costs_s[name] = run_timed(extract, normalised)
            print_row(name, measure_svm_accuracy(rows, targets, folds), costs_s[name])
    if arguments.only != "features":
        with open_task_map(arguments.workers) as map_tasks:
            for recipe in arguments.recipes:
                result = measure_recipe(recipe, None, clips, audios, folds, map_tasks)
                print_row(f"streamfuse `{recipe}`", *result)
                if arguments.pretrained:
                    result = measure_recipe(
                        recipe, arguments.yamnet, clips, audios, folds, map_tasks
                    )
                    print_row(f"streamfuse `{recipe}` with YAMNet", *result)
    if temko_s := costs_s.pop(TEMKO, None):
        ratios = (f"{cpu_s / temko_s:.1f} times as fast as {n}" for n, cpu_s in costs_s.items())
        print(f"\n{TEMKO} are {', '.join(ratios)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="+", help="manifests of whole clips")
    parser.add_argument("--yamnet", type=Path, help="its TFLite file")
    parser.add_argument("--recipes", nargs="+", default=["default"])
    parser.add_argument(
        "--only", choices=["features", "recipes"], help="recipes alone need no peer installed"
    )
    parser.add_argument("--pretrained", action="store_true", help="also each recipe with YAMNet")
    parser.add_argument("--workers", type=int, help="for training")
    arguments = parser.parse_args()
    if arguments.pretrained and not arguments.yamnet:
        parser.error("--pretrained needs --yamnet")
    if arguments.only != "recipes" and not all(map(find_spec, ["pyAudioAnalysis", "opensmile"])):
        parser.error("install the peers as the module docstring shows, or pass --only recipes")
    with threadpool_limits(1):
        for data in arguments.data:
            compare_systems(data, arguments)


if __name__ == "__main__":
    main()
