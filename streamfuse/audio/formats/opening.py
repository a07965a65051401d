"""Selects the reader for a file or a pipe."""

from contextlib import ExitStack
from io import FileIO
from pathlib import Path

from streamfuse.audio.formats.base import DecodedAudio, PeekableReader, Seek
from streamfuse.audio.formats.sndfile import SIGNATURES, open_sndfile
from streamfuse.audio.formats.wav import is_wav, open_wav
from streamfuse.audio.samples import check_layout
from streamfuse.errors import StreamfuseError

STANDARD_INPUT = "-"


def open_audio(
    path: Path | str, block_s: float, cleanup: ExitStack, seek: Seek | None = None
) -> DecodedAudio:
    """Chunks of about `block_s`, for as long as `cleanup` stays open."""
    file = FileIO(0, closefd=False) if str(path) == STANDARD_INPUT else FileIO(path)
    source = PeekableReader(cleanup.enter_context(file))
    if file.isatty():
        raise StreamfuseError("is a terminal: pipe audio into it")
    signature = source.peek(12)
    if not signature:
        raise StreamfuseError("is empty")
    decoded = open_wav(source, block_s, seek) if is_wav(signature) else None
    if decoded is None and signature.startswith(SIGNATURES) and file.seekable():
        decoded = open_sndfile(file, block_s, cleanup, seek)
    if decoded is None:
        from streamfuse.audio.formats.ffmpeg import open_ffmpeg

        decoded = open_ffmpeg(source, block_s, cleanup, seek)
    check_layout(decoded.rate_hz, decoded.channels)
    return decoded
