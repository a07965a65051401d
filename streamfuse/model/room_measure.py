"""The fuzzy measure that `calibrate` fits over a room's microphones, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from streamfuse.conventions import MAX_MICROPHONES, Array
from streamfuse.errors import StreamfuseError

_MAX_FILE_BYTES = 1_000_000


class _MeasureFile(msgspec.Struct):
    format: Literal["streamfuse-room-measure"]
    version: Literal[1]
    moebius: list[list[float]]


@dataclass(frozen=True, eq=False)
class RoomMeasure:
    """A 2-additive measure over a room's microphones, fitted from its labelled recordings."""

    moebius: Array  # (microphones, microphones)

    def save(self, path: Path) -> None:
        content = _MeasureFile("streamfuse-room-measure", 1, self.moebius.tolist())
        path.write_bytes(msgspec.json.encode(content))


def load_room_measure(path: Path | str) -> RoomMeasure:
    try:
        with Path(path).open("rb") as file:
            stored = msgspec.json.decode(file.read(_MAX_FILE_BYTES), type=_MeasureFile)
        moebius = np.array(stored.moebius)
        if moebius.shape != (len(moebius),) * 2 or len(moebius) > MAX_MICROPHONES:
            raise ValueError("its table is not square")
    except OSError as error:
        raise StreamfuseError(f"cannot read the room measure {path}: {error.strerror}") from None
    except (msgspec.MsgspecError, ValueError) as error:
        raise StreamfuseError(
            f"{path} is not a file from `streamfuse calibrate`: {error}"
        ) from None
    return RoomMeasure(moebius)
