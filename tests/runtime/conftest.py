from pathlib import Path

import pytest

from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tools.support import signals

# A small stored model that is never trained again, so a new starter cannot change these tests.
STUB_MODEL = Path(__file__).parents[1] / "model" / "format_1.sfm"


@pytest.fixture(scope="session")
def room_samples():
    return synthesise_demo_room()[0]


@pytest.fixture
def room(tmp_path, room_samples):
    """A recording of four sounds on four microphones."""
    return signals.write_audio(tmp_path / "room.wav", room_samples)
