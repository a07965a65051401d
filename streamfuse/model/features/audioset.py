"""The names of YAMNet's 521 AudioSet classes, formatted as labels."""

import re
import zipfile
from collections import Counter
from functools import cache
from pathlib import Path

_LABEL_FILE = "yamnet_label_list.txt"


def _format_label(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", name.lower().replace("'", "")))


@cache
def read_class_labels(yamnet_path: Path | None) -> list[str]:
    """From the list in Google's file. Empty for a conversion, which has none.

    A class is labelled by its first name, `gunshot` for "Gunshot, gunfire", if that is unique.
    """
    if yamnet_path is None or not zipfile.is_zipfile(yamnet_path):
        return []
    with zipfile.ZipFile(yamnet_path) as archive:
        names = (
            archive.read(_LABEL_FILE).decode().splitlines()
            if _LABEL_FILE in archive.namelist()
            else []
        )
    short_labels = [_format_label(re.split(r"[,(]", name)[0]) for name in names]
    occurrences = Counter(short_labels)
    return [
        label if occurrences[label] == 1 else _format_label(name)
        for label, name in zip(short_labels, names, strict=True)
    ]
