"""Resolves paths from a table, tolerating Windows and macOS case, separators and accents."""

import os
from pathlib import Path

from streamfuse.audio.files import AUDIO_SUFFIXES
from streamfuse.disk import list_visible_entries
from streamfuse.names import get_name_key


def is_audio_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


class PathResolver:
    """Resolves names relative to one directory. It lists each directory at most once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_matches(self, name: str) -> list[Path]:
        """The file of exactly this name, or else all case-insensitive matches."""
        # Unlike pathlib's, these checks return False for a name that is too long.
        is_file, is_directory = os.path.isfile, os.path.isdir
        if is_file(self._root / name):
            return [self._root / name]
        candidates = [self._root]
        for part in Path(name.replace("\\", "/")).parts:
            directories = filter(is_directory, candidates)
            if part in ("/", ".."):
                candidates = [directory / part for directory in directories]
            else:
                candidates = [
                    entry_path
                    for parent in directories
                    for entry_path in self._list_directory(parent).get(get_name_key(part), [])
                ]
                candidates = [path for path in candidates if path.name == part] or candidates
            if not candidates:
                break
        return list(filter(is_file, candidates))

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            for entry in list_visible_entries(directory):
                listing.setdefault(get_name_key(entry.name), []).append(entry)
        return self._listings[directory]
