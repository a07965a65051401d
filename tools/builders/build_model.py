"""Builds a bundled event model around the frame detector that `build_detector` left in WORK.

    python -m tools.builders.build_model WORK open|starter [--refit]

It writes WORK/NAME.sfm, and reuses the parts that are already in WORK. `--refit` only fits the
bundled model's measure and decision again, as is needed after a change to the pipeline.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from streamfuse.model.file import load_model, save_model
from streamfuse.model.model import Model
from tools.builders import tuning, validation_sets
from tools.builders.corpora import LABELS, build_credits, list_clips, list_freesound_authors
from tools.builders.lesson_reference import add_lesson_reference
from tools.builders.segment_systems import train_segment_systems
from tools.support.labelled_requests import iterate_labelled_requests

_LICENCES = {
    "starter": "CC BY-NC 3.0, as ESC-50 is: for non-commercial use only",
    "open": "CC BY-SA 4.0: commercial use is allowed, with credit to its data",
}


# In missed sounds. Users switch off a monitor that raises many false alarms.
_IDLE_COSTS = {"starter": 2.0, "open": 1.0}
# The starter's frame detector continues that of release 0.2.0, which was also trained on these.
_EARLIER_DATA = (
    "sounds and music of Debian's packages, each under the licences in its copyright file: "
    "fillets-ng-data-cs, fillets-ng-data-nl, ktuberling-data, tuxpaint-stamps-default, 0ad-data, "
    "btanks-data, bucklespring-data, caveexpress-data, colobot-common-sounds, drascula-music, "
    "etw-data, fillets-ng-data, flare-game, freedroidrpg-data, hedgewars-data, lincity-ng-data, "
    "lmms-common, lomiri-sounds, lugaru-data, megaglest-data, minetest-data, openttd-openmsx, "
    "plee-the-bear-data, qabcs-data, scorched3d-data, scratch, supertuxkart-data, ufoai-sound, "
    "unknown-horizons, warmux-data, wesnoth-1.16-data, widelands-data, fluid-soundfont-gm, "
    "asterisk-moh-opsound, fretsonfire-songs, hyperrogue-music, openclonk-data, "
    "singularity-music, sonic-pi-samples, supertux-data, wesnoth-1.16-music"
)


def build_card(name: str) -> dict[str, object]:
    clips = [clip for clip in list_clips(None, name == "open") if clip.split != "test"]
    synthesised = "synthesised alarms, bells, voices, water and clatter"
    return {
        "data": [*build_credits(clips), *[_EARLIER_DATA] * (name == "starter"), synthesised],
        "Freesound uploaders": ", ".join(list_freesound_authors(clips)),
        "accuracy": "see docs/accuracy.md",
        "licence": _LICENCES[name],
    }


def assemble_model(name: str, work_directory: Path, workers: int | None) -> Model:
    outputs = json.loads((work_directory / f"{name}.json").read_text())
    excluded_labels = set(LABELS) - set(outputs)  # by `build_detector --without`
    clips = [c for c in list_clips("train", name == "open") if c.label not in excluded_labels]
    if not (systems_path := work_directory / f"{name}-segments.sfm").exists():
        save_model(train_segment_systems(clips, workers, excluded_labels), systems_path)
    model = tuning.add_detector(
        load_model(systems_path),
        (work_directory / f"{name}.onnx").read_bytes(),
        outputs,
    )
    return add_lesson_reference(replace(model, card=model.card | build_card(name)), clips)


def fit_on_validation(model: Model, name: str, work_directory: Path) -> Model:
    clips = list_clips("validation", name == "open")
    clips = [clip for clip in clips if clip.label in (None, *model.labels)]
    if name == "starter":  # release 0.2.0 was trained on every clip of the other corpora
        clips = [clip for clip in clips if clip.corpus == "extra"]
    directories = [validation_sets.render_homes(clips, work_directory / f"{name}-homes")]
    if name == "starter":
        directories.append(validation_sets.render_rooms(clips, work_directory / f"{name}-rooms"))
    examples = list(iterate_labelled_requests(model, *directories))
    model = tuning.fit_decision(tuning.fit_fusion(model, examples), examples, _IDLE_COSTS[name])
    return tuning.fit_speech_gain(model, clips)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("name", choices=_LICENCES)
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    name, directory = args.name, args.work_directory
    directory.mkdir(parents=True, exist_ok=True)
    if args.refit:
        model = load_model("open" if name == "open" else None)
    else:
        model = assemble_model(name, directory, args.workers)
    save_model(fit_on_validation(model, name, directory), directory / f"{name}.sfm")


if __name__ == "__main__":
    main()
