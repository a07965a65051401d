"""Tells a user once that the starter under their lessons has been superseded."""

import logging
from contextlib import suppress
from pathlib import Path

from streamfuse.defaults import get_default_notices_directory
from streamfuse.disk import write_private_file
from streamfuse.model.file import load_model
from streamfuse.model.model import Model

# The `Model.basis` of the starter of each earlier release.
_EARLIER_STARTERS = {971997633: "0.1.0", 4152308980: "0.2.0"}

log = logging.getLogger(__name__)


def warn_of_newer_starter(model: Model, path: Path | str | None) -> None:
    """`path` is the file that `model` was loaded from. The model itself stays in use."""
    if not (model.taught_labels and (release := _EARLIER_STARTERS.get(model.basis))):
        return
    marker = get_default_notices_directory() / f"newer-starter-than-{release}"
    if marker.is_file() or load_model().basis == model.basis:
        return
    log.warning(
        "%s was taught on the starter of release %s, and keeps that starter and its lessons. "
        "This release has a newer starter: to use it, move that file away and teach again",
        path,
        release,
    )
    with suppress(OSError):
        write_private_file(marker, b"")
