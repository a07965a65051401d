"""Reads the audio of one RTSP or HTTP stream. It runs in a capture process."""

import errno
import ssl
import time
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from typing import NoReturn
from urllib.error import HTTPError

import av
from av.container import InputContainer

from streamfuse.audio.addresses import redact_secrets
from streamfuse.audio.capture.hls import HlsFetcher, is_playlist
from streamfuse.audio.capture.packets import BYTES_PER_SAMPLE, AudioPacket, FaultPacket, Packet

_TIMEOUT_S = 5.0
_RETRY_S = 1.0
_SLOW_RETRY_S = 10.0  # for errors that need user action; cameras lock out repeated attempts
_RECORDING_REASON = "this is a recording; download it and use `streamfuse replay`"
_LOGIN_HINT = "check the user name and password"
_CERTIFICATE_HINT = "if its certificate is self-signed, name that file in SSL_CERT_FILE"
_DEBIAN_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_OPTIONS = {
    "rtsp_transport": "tcp",  # UDP loses packets and needs open ports
    "allowed_media_types": "audio",  # a camera need not send its video
    "protocol_whitelist": "rtsp,rtsps,rtp,http,https,httpproxy,tcp,tls,crypto",  # no local file
    "analyzeduration": "200000",  # microseconds; the default buffers the first 5 s
    "probesize": "32768",
    "tls_verify": "1",
}


def read_stream(address: str, deliver_packet: Callable[[Packet], None]) -> NoReturn:
    """Delivers the stream's audio or a `FaultPacket`, and reconnects after every failure."""
    scheme, _, remainder = address.strip().partition(":")
    scheme = scheme.lower()
    address = f"{scheme}:{remainder}"
    known_files: set[tuple[int, int]] = set()
    while True:
        # An error's full text is never reported: it contains the address with the password.
        try:
            with _open_stream(address) as container:
                reason, retry_delay_s = _relay_audio(container, deliver_packet, known_files)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError) as error:
            reason, retry_delay_s = f"{error.strerror}; {_LOGIN_HINT}", _SLOW_RETRY_S
        except av.ExitError:
            reason, retry_delay_s = f"no answer for {_TIMEOUT_S:g} s", _RETRY_S
        except av.FFmpegError as error:
            reason, retry_delay_s = str(error.strerror), _RETRY_S
            if scheme in ("https", "rtsps") and error.errno == errno.EIO:
                reason += f"; {_CERTIFICATE_HINT}"
        except (OSError, HTTPException) as error:
            reason, retry_delay_s = _describe_fetch_error(error)
        deliver_packet(FaultPacket(f"{redact_secrets(address)}: {reason}"))
        time.sleep(retry_delay_s)


def _open_stream(address: str) -> InputContainer:
    # PyAV's FFmpeg looks for certificates only where Red Hat keeps them, and not in SSL_CERT_FILE.
    ca_file: str | None = ssl.get_default_verify_paths().cafile
    if ca_file is None and Path(_DEBIAN_CERTIFICATES).exists():
        ca_file = _DEBIAN_CERTIFICATES
    if address.startswith("https") and is_playlist(address):
        fetcher = HlsFetcher(ca_file, _TIMEOUT_S)
        options = _OPTIONS | {"http_persistent": "0", "http_multiple": "0"}
        return av.open(fetcher.resolve_redirects(address), "r", options=options, io_open=fetcher)
    options = _OPTIONS | ({"ca_file": ca_file} if ca_file else {})
    return av.open(address, "r", options=options, timeout=_TIMEOUT_S)


def _describe_fetch_error(error: OSError | HTTPException) -> tuple[str, float]:
    if isinstance(error, HTTPError):
        if error.code in (401, 403):
            return f"the server answered {error.code}; {_LOGIN_HINT}", _SLOW_RETRY_S
        return f"the server answered {error.code}", _RETRY_S
    cause = getattr(error, "reason", error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"{cause.verify_message}; {_CERTIFICATE_HINT}", _RETRY_S
    if isinstance(cause, TimeoutError):
        return f"no answer for {_TIMEOUT_S:g} s", _RETRY_S
    return getattr(cause, "strerror", None) or "the server's answer cannot be read", _RETRY_S


def _relay_audio(
    container: InputContainer,
    deliver_packet: Callable[[Packet], None],
    known_files: set[tuple[int, int]],
) -> tuple[str, float]:
    """Returns the reason why the stream ended, and the retry delay in seconds.

    Some cameras report a length, so a file is recognised only after it has arrived much faster than
    real time. Its size and duration are then added to `known_files`, so it is not read twice.
    """
    if not container.streams.audio:
        return "the stream has no sound", _SLOW_RETRY_S
    is_segmented = container.format.name == "hls"
    size_and_duration = container.size or 0, container.duration or 0
    # Only a finished playlist has a duration.
    if size_and_duration in known_files or (is_segmented and container.duration):
        return _RECORDING_REASON, _SLOW_RETRY_S
    due_s = start_s = time.monotonic()
    for frame in _decode_interleaved(container):
        due_s += frame.samples / frame.sample_rate
        if is_segmented:
            time.sleep(max(0, due_s - time.monotonic()))
        channels = frame.layout.nb_channels
        payload = bytes(frame.planes[0])[: frame.samples * channels * BYTES_PER_SAMPLE]
        deliver_packet(AudioPacket(payload, frame.sample_rate, channels, time.monotonic()))
    if min(size_and_duration) > 0 and due_s - start_s > 2 * (time.monotonic() - start_s):
        known_files.add(size_and_duration)
        return _RECORDING_REASON, _SLOW_RETRY_S
    return "the stream ended", _RETRY_S


def _decode_interleaved(container: InputContainer) -> Iterator[av.AudioFrame]:
    converters: dict[tuple[str, str, int], av.AudioResampler] = {}
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            continue  # `DeviceClock` detects the gap and counts it
        for frame in frames:
            frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if frame_format not in converters:
                converters = {frame_format: av.AudioResampler("flt")}
            yield from converters[frame_format].resample(frame)
