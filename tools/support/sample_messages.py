"""Messages of realistic size, for tests and benchmarks."""

import secrets
from datetime import UTC, datetime

from streamfuse.messaging.messages import (
    Event,
    MicrophoneStatus,
    MicrophoneVote,
    Scene,
    Start,
    Status,
    Update,
)

LABELS = [
    *("alarm", "baby_cry", "clapping", "cough", "dog_bark", "footsteps"),
    *("glass_break", "keyboard", "knock", "laughter", "sneeze", "speech"),
]
SYSTEMS = ("temko_svm", "patch_ridge", "ffbe_hmm")
CHANNEL_SCORES = [
    MicrophoneVote(
        name=f"mic{number}",
        snr_db=18.5,
        weight=weight,
        systems={system: dict.fromkeys(LABELS[:3], 0.3125) for system in SYSTEMS},
        system_weights=dict.fromkeys(SYSTEMS, 0.3333),
    )
    for number, weight in enumerate((0.2, 0.5, 0.2, 0.1), 1)
]


def _merge_fields(room, changes, **defaults):
    return {"room": room, "time": datetime.now(UTC), **defaults, **changes}


def build_event(label="cough", room="kitchen", **changes):
    return Event(
        **_merge_fields(
            room,
            changes,
            id=f"{secrets.token_hex(6)}-0",
            label=label,
            score=0.9,
            scores={**dict.fromkeys(LABELS, 0.0012), label: 0.9},
            onset=1.0,
            offset=1.5,
            level_db=-30.0,
            microphones=CHANNEL_SCORES,
        )
    )


def build_update(*arguments, **changes):
    final = build_event(*arguments, **changes)
    return Update(**{name: getattr(final, name) for name in Update.__struct_fields__})


def build_start(room="kitchen", **changes):
    return Start(**_merge_fields(room, changes, id=f"{secrets.token_hex(6)}-0", onset=1.0))


def build_scene(label="rain", room="kitchen", **changes):
    fields = {"score": 0.8, "scores": {label: 0.8}, "onset": 0.0, "offset": 9.0, "changed": True}
    return Scene(**_merge_fields(room, changes, label=label, **fields))


def build_status(room="kitchen", **changes):
    levels = {"level_db": -58.0, "noise_floor_db": -60.0, "threshold_db": -54.0}
    microphones = [
        MicrophoneStatus(name=channel.name, state="ok", **levels) for channel in CHANNEL_SCORES
    ]
    return Status(
        **_merge_fields(room, changes, activity="below_threshold", microphones=microphones)
    )
