"""When a recording began, from its metadata or its file name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from streamfuse.audio.formats.base import read_at
from streamfuse.audio.formats.recorded import peek_metadata
from streamfuse.audio.formats.sndfile import SIGNATURES
from streamfuse.audio.formats.wav import is_wav, read_metadata_chunks
from streamfuse.errors import StreamfuseError

_VALID_YEARS = range(1990, 2100)  # a recorder whose clock was never set reports 1970 or 1980
_HEADER_BYTES = 1 << 16
_BEXT_DATE_AND_TIME = slice(320, 338)  # EBU Tech 3285, which allows any separator
_BEXT = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)")
_GUANO_TIMESTAMP = re.compile(r"^[ \t]*Timestamp[ \t]*:([^\n\0]*)", re.MULTILINE)
_AUDIOMOTH = re.compile(
    r"Recorded at (\d\d):(\d\d):(\d\d)(?:\.\d+)? (\d\d)/(\d\d)/(\d{4}) "
    r"\(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_NAME = re.compile(
    r"""(?<!\d)(\d{4})[-_.]?(\d\d)[-_.]?(\d\d)
    # A word may stand between the date and the time, as in BirdNET-Pi's -birdnet-RTSP_1-.
    (?:[T_$ -] | [-_ ][a-z]+(?:-RTSP_\d+)?[-_ ])?
    (\d\d|(?<=\ )\d(?=[.:]))[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?!\d)(?:\.\d+)?
    (?:[\s_]?(?P<meridiem>[ap])m(?![a-z]))?
    (?P<utc>Z(?![a-z]) | [-_ ]?\(?(?:UTC|GMT))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAME_OFFSET = re.compile(r"[_ ]?\(?([+-])(0?\d|1[0-4])(?:[:_-]?(00|30|45))?(?!\d)")


class StartTime(NamedTuple):
    moment: datetime
    origin: str  # a phrase that can follow "from"


def find_start(path: Path | str) -> StartTime | None:
    """The most reliable start time that a file has, in UTC. One with no offset is local time."""
    candidates = list_start_candidates(path)
    if not candidates:
        return None
    best = candidates[0]
    if best.moment.tzinfo is None:  # another source may give the same time with its offset
        same_time = (c for c in candidates if c.moment.replace(tzinfo=None) == best.moment)
        best = next((candidate for candidate in same_time if candidate.moment.tzinfo), best)
    return StartTime(best.moment.astimezone(UTC), best.origin)


def list_start_candidates(path: Path | str) -> list[StartTime]:
    """Every start time that a file states, the most reliable first. Some may be naive."""
    if recorded := peek_metadata(path):
        return [StartTime(recorded[0].started_at, "the monitor's recording")]
    return [
        StartTime(moment, origin)
        for moment, origin in _parse_candidates(Path(path))
        if moment and moment.year in _VALID_YEARS
    ]


def _parse_candidates(path: Path) -> Iterator[tuple[datetime | None, str]]:
    # An editor may set the BWF date and the creation time when it saves, so they rank lower.
    metadata = _read_metadata(path)
    if match := _GUANO_TIMESTAMP.search(metadata.get("guan", "")):
        yield _parse_iso(match[1]), "the GUANO metadata"
    if match := _AUDIOMOTH.search("\0".join(metadata.values())):
        offset = _parse_offset(*match.group(7, 8, 9))
        yield _build_time(match.group(6, 5, 4, 1, 2, 3), offset), "the AudioMoth comment"
    if match := _BEXT.fullmatch(metadata.get("bext", "")[_BEXT_DATE_AND_TIME]):
        yield _build_time(match.groups(), None), "the BWF header"
    for match in _NAME.finditer(path.stem):
        yield _parse_name(match), "the file name"
    for tag in ("com.apple.quicktime.creationdate", "creation_time"):
        if tag in metadata:
            yield _parse_iso(metadata[tag]), "the creation time in its metadata"


def _parse_name(match: re.Match[str]) -> datetime | None:
    offset = timedelta() if match["utc"] else None
    if suffix := _NAME_OFFSET.match(match.string, match.end()):
        sign, hours, minutes = suffix.groups()
        # A hyphen may also precede a counter, as in -01 or -0030.
        if match["utc"] or sign == "+" or (minutes and len(hours) == 2 and int(hours)):
            offset = _parse_offset(sign, hours, minutes)
    moment = _build_time(match.groups()[:6], offset)
    if moment and match["meridiem"] and moment.hour <= 12:
        moment = moment.replace(hour=moment.hour % 12 + 12 * (match["meridiem"].lower() == "p"))
    return moment


def _parse_offset(sign: str | None, hours: str | None, minutes: str | None) -> timedelta:
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    return -offset if sign == "-" else offset


def _build_time(fields: tuple[str, ...], offset: timedelta | None) -> datetime | None:
    year, month, day, hour, minute, second = map(int, fields)
    with suppress(ValueError):
        zone = None if offset is None else timezone(offset)
        return datetime(year, month, day, hour, minute, second, tzinfo=zone)
    return None


def _parse_iso(text: str) -> datetime | None:
    # Wildlife Acoustics' recorders omit the leading zero of the offset, as in -4:00.
    text = re.sub(r"([+-])(\d:\d\d)$", r"\g<1>0\2", text.strip())
    with suppress(ValueError):
        return datetime.fromisoformat(text) if ":" in text else None  # a date alone is no start
    return None


def _read_metadata(path: Path) -> dict[str, str]:
    """A WAV's chunks or a container's tags, by name."""
    with suppress(StreamfuseError, OSError):  # decoding reports the error
        if str(path) != "-" and path.is_file():  # a pipe can be read only once
            with FileIO(path) as file:
                header = read_at(file, 0, _HEADER_BYTES)
                if is_wav(header):
                    chunks = read_metadata_chunks(file).items()
                    return {name.decode(): body.decode("latin-1") for name, body in chunks}
                if header.startswith(SIGNATURES):  # a comment is plain text in their headers
                    return {"header": header.decode("latin-1")}
                from streamfuse.audio.formats.ffmpeg import read_tags

                return read_tags(file)
    return {}
