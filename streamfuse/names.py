"""Names of labels, rooms and microphones. They are used in topics, paths, terminals and sheets."""

import re
import unicodedata
from typing import Literal

from streamfuse.errors import StreamfuseError

UNKNOWN = "unknown"
ALARM, MUSIC, SPEECH = "alarm", "music", "speech"
CONTINUOUS_LABELS = (SPEECH, MUSIC)  # continuous labels: may last hours and overlap events
AlarmKind = Literal["smoke", "co", "low_battery"]
SAFETY_KINDS = ("smoke", "co")  # no setting suppresses these alarms
DecidedBy = Literal["fusion", "detector", "pattern", "lesson", "audioset"]
MAX_NAME_CHARACTERS = 100
_PUNCTUATION = " _-.,()'&"


def _is_allowed(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in _PUNCTUATION


def sanitise_name(text: str) -> str:
    """The nearest valid name, for text that the user did not choose as one, such as a file name."""
    normalised = unicodedata.normalize("NFC", text)
    sanitised = "".join(character if _is_allowed(character) else "_" for character in normalised)
    return re.sub(r"^[^\w(]+", "", sanitised)[:MAX_NAME_CHARACTERS].strip() or "_"


def validate_name(text: str, kind: str) -> str:
    """`text` in composed Unicode form, or an error if it cannot be the name of a `kind`."""
    name = unicodedata.normalize("NFC", text).strip()
    if name != sanitise_name(name):
        raise StreamfuseError(
            f"{text[: 2 * MAX_NAME_CHARACTERS]!r} cannot name a {kind}: use up to "
            f"{MAX_NAME_CHARACTERS} letters, digits, spaces and {_PUNCTUATION.strip()}, starting "
            f"with a letter or digit, such as {sanitise_name(name)!r}"
        )
    return name


def get_name_key(name: str) -> str:
    """Equal for names that differ only in letter case or in how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def get_label_key(label: str) -> str:
    """As `get_name_key`, and `Dog bark`, `dog-bark` and `dog_bark` are equal. Also for settings."""
    return re.sub(r"[- ]", "_", get_name_key(label.strip()))
