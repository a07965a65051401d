"""Direction, zones and steering, measured through `streamfuse zone` and `streamfuse replay`.

    uv run -m tools.benchmarks.benchmark_arrays work [--only measured simulated cpu estimators]

`measured` uses an array's measured responses, and `simulated` reverberant rooms with a circular
array and a stereo television. Tune on `--clips extra`, which is not scored.
"""

import argparse
import csv
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile as sf

from streamfuse.conventions import RATE_HZ
from tools.support.array_scenes import ArrayScene, list_clips
from tools.support.room_simulation import make_circular_array
from tools.support.yardstick import DATA, SHARED, STREAMFUSE, run_program

# isort: split
from score_arrays import TOLERANCE_DEG, score_arrays

LINE_M = np.array([[0.06 * index, 0, 0] for index in range(4)])
CIRCLES_M = make_circular_array(4, 0.032), make_circular_array(6, 0.046)
SECTIONS = ("measured", "simulated", "cpu", "estimators")


def render_measured(work_directory: Path, seed: int, channels: list[int]) -> Path:
    """The recordings with only these channels. They are rendered once."""
    complete = work_directory / f"arrays-{seed}"
    if not complete.is_dir():
        inputs = "--clips", DATA / "field/clips.csv", "--responses", DATA / "array/responses.csv"
        script = SHARED / "tools/render_arrays.py"
        run_program(sys.executable, script, work_directory / "partial", *inputs, "--seed", seed)
        (work_directory / "partial").rename(complete)
    if len(channels) == len(LINE_M):
        return complete
    subset = work_directory / f"arrays-{seed}-{''.join(map(str, channels))}"
    subset.mkdir(exist_ok=True)
    for path in [*complete.glob("*.flac"), *complete.glob("*.csv")]:
        if path.suffix == ".csv":
            (subset / path.name).write_bytes(path.read_bytes())
        elif not (subset / path.name).exists():
            sf.write(subset / path.name, sf.read(path, dtype="int16")[0][:, channels], RATE_HZ)
    return subset


def render_simulated(work_directory: Path, seed: int, clips: str, room_count: int):
    """Yields each room's directory and array."""
    for index in range(room_count):
        directory, array_m = work_directory / f"room-{clips}-{seed + index}", CIRCLES_M[index % 2]
        if not (directory / "calm-0.csv").exists():
            directory.mkdir(exist_ok=True)
            rng = np.random.default_rng(seed + index)
            scene = ArrayScene(array_m, 0.6, (2, 4), list_clips(clips), rng)
            scene.write_enrolment(directory / "enrolment.flac")
            scene.write_recording(directory / "tv-0.flac", 36, television=True)
            scene.write_recording(directory / "calm-0.flac", 12, television=False)
        yield directory, array_m


def list_recordings(directory: Path) -> list[Path]:
    return [path.with_suffix(".flac") for path in sorted(directory.glob("*.csv"))]


def write_config(directory: Path, array_m, with_zones: bool = True) -> Path:
    """Each recording is a room. With `with_zones`, the television is enrolled first."""
    lines = []
    if with_zones:
        enrolment = directory / "enrolment.flac"
        run_program(*STREAMFUSE, "zone", "television", enrolment, "--out", directory / "zones.json")
    for path in list_recordings(directory):
        lines += [f"[rooms.{path.stem}]", *['zones = "zones.json"'] * with_zones]
        lines += [
            f"microphones.m{channel} = {{ channel = {channel}, position = {position} }}"
            for channel, position in enumerate(array_m.round(4).tolist(), 1)
        ]
    (directory / "config.toml").write_text("\n".join(lines))
    return directory / "config.toml"


def replay_recordings(paths: list[Path], *options: object) -> list[dict]:
    command = *STREAMFUSE, "replay", *paths, "--format", "jsonl"
    return [
        json.loads(line) for line in run_program(*command, "--workers", 0, *options).splitlines()
    ]


def report_accuracy(title: str, rooms: list, combined: Path) -> None:
    """Scores the recordings of all `rooms` together, and recall without positions or zones."""
    combined.mkdir(exist_ok=True)
    for path in combined.glob("*.csv"):
        path.unlink()
    located, plain = [], []
    for index, (directory, array_m) in enumerate(rooms):
        for path in directory.glob("*.csv"):
            (combined / f"{path.stem}-{index}.csv").write_bytes(path.read_bytes())
        paths = list_recordings(directory)
        runs = (
            (located, replay_recordings(paths, "--config", write_config(directory, array_m))),
            (plain, replay_recordings([path for path in paths if path.stem.startswith("tv")])),
        )
        for events, new_events in runs:
            events += (event | {"room": f"{event['room']}-{index}"} for event in new_events)
    (combined / "events.json").write_text(json.dumps(located))
    print(title, score_arrays(combined, located))
    print("  tv_recall without steering", score_arrays(combined, plain)["tv_recall"], flush=True)


def report_cpu(directory: Path, array_m) -> None:
    """The minimum CPU time of three interleaved runs, without start-up and decoding."""
    from streamfuse import load_config, load_model, replay

    model, duration_s = load_model(), 90
    configs = {"neither": load_config(None)}
    configs["positions"] = load_config(write_config(directory, array_m, with_zones=False))
    configs["positions and a zone"] = load_config(write_config(directory, array_m))
    for path in directory / "calm-0.flac", directory / "tv-0.flac":
        samples, times_s = (
            sf.read(path, duration_s * RATE_HZ, dtype="float32")[0],
            defaultdict(list),
        )
        for name, config in [*configs.items()] * 3:
            start_s = time.process_time()
            list(replay(samples, RATE_HZ, model=model, config=config, room=path.stem, workers=0))
            times_s[name].append(time.process_time() - start_s)
        baseline_s = min(times_s["neither"])
        for name, best_s in zip(times_s, map(min, times_s.values()), strict=True):
            added = best_s / baseline_s - 1
            print(
                f"{path.stem}, {name}: {1000 * best_s / duration_s:.2f} ms/s, {added:+.0%}",
                flush=True,
            )


def report_estimators(title: str, rooms: list, sounds_per_recording: int = 6) -> None:
    """All estimators get the true interval of the same sounds from the room, and the same STFT."""
    from pyroomacoustics import doa

    from streamfuse.detection.spatial.analyzer import SpatialAccumulator, SpatialAnalyzer
    from streamfuse.detection.spatial.layout import build_layout
    from streamfuse.model.detector.spectrum import FFT_SIZE, compute_stft

    hits, times_s = defaultdict(list), defaultdict(list)

    def record_result(name, condition, azimuth_deg, expected_deg, start_s):
        times_s[name].append(time.process_time() - start_s)
        error_deg = 180 if azimuth_deg is None else (azimuth_deg - expected_deg + 180) % 360 - 180
        hits[name, condition].append(abs(error_deg) <= TOLERANCE_DEG)

    for directory, array_m in rooms:
        grid = np.radians(np.arange(0, 360 if np.ptp(array_m[:, 1]) else 181, 2))
        peers = {
            name: doa.algorithms[name](array_m[:, :2].T, RATE_HZ, FFT_SIZE, azimuth=grid)
            for name in ("SRP", "MUSIC", "NormMUSIC")
        }
        for path in list_recordings(directory):
            analyzer = SpatialAnalyzer(build_layout([0] * len(array_m), array_m.tolist()))
            rows = csv.DictReader(path.with_suffix(".csv").read_text().splitlines())
            sounds = [row for row in rows if row["source"] == "room"][:sounds_per_recording]
            sample_count = round((float(sounds[-1]["offset"]) + 1) * RATE_HZ)
            spectrum = compute_stft(sf.read(path, sample_count, dtype="float32")[0].T.copy())
            condition, end_frame = path.stem.split("-")[0], 0
            for sound in sounds:
                onset, offset = (round(float(sound[k]) * 62.5 / 4) * 4 for k in ("onset", "offset"))
                offset, expected_deg = min(offset + 4, onset + 500), float(sound["azimuth_deg"])
                chunk, end_frame = spectrum[:, end_frame:offset], offset
                analyzer.push_spectrum(chunk, chunk.real)
                start_s = time.process_time()
                accumulator = SpatialAccumulator(analyzer, onset, offset)
                accumulator.advance(offset, offset)
                azimuth_deg = accumulator.estimate_location().azimuth_deg
                record_result("streamfuse", condition, azimuth_deg, expected_deg, start_s)
                for name, peer in peers.items():
                    start_s = time.process_time()
                    frames = spectrum[:, onset:offset].transpose(0, 2, 1)
                    peer.locate_sources(frames, freq_range=[300, 7500])
                    azimuth_deg = np.degrees(peer.azimuth_recon[0])
                    record_result(name, condition, azimuth_deg, expected_deg, start_s)
    for name, values in times_s.items():
        scores = (
            f"{c} {np.mean(hits[name, c]):.2f} of {len(hits[name, c])}" for c in ("calm", "tv")
        )
        print(f"{title}, {name}:", *scores, f"{1000 * np.mean(values):.1f} ms a sound", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--channels", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--clips", choices=["field", "extra"], default="field")
    parser.add_argument("--rooms", type=int, default=4)
    args = parser.parse_args()
    args.work_directory.mkdir(parents=True, exist_ok=True)
    measured, simulated = [], []
    if {"measured", "cpu", "estimators"} & set(args.only):
        measured = [
            (render_measured(args.work_directory, args.seed, args.channels), LINE_M[args.channels])
        ]
    if {"simulated", "estimators"} & set(args.only):
        simulated = list(render_simulated(args.work_directory, args.seed, args.clips, args.rooms))
    for title, rooms in ("measured", measured), ("simulated", simulated):
        if title in args.only:
            report_accuracy(title, rooms, args.work_directory / f"scored-{title}")
        if "estimators" in args.only:
            report_estimators(title, rooms)
    if "cpu" in args.only:
        report_cpu(*measured[0])


if __name__ == "__main__":
    main()
