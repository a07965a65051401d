"""Why a delivery failed. No reason contains a URL or an argument, since those hold secrets.

Apprise reports only success or failure. The cause is recovered from its log records and those of
urllib3, which are then dropped because they quote URLs.
"""

import logging
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from streamfuse.errors import StreamfuseError

# After these, HTTP clients repeat a request as a GET with no body. 307 and 308 preserve it.
_BODY_DROPPING_REDIRECTS = (301, 302, 303)
_RESPONSE_LOG_FORMAT = '%s://%s:%s "%s %s %s" %s %s'


class DeliveryTimeoutError(StreamfuseError):
    """The alert was sent and no result came, so a retry may duplicate it."""


def describe_error(error: Exception) -> str:
    """Only the type of an unexpected exception, whose message may quote a URL."""
    return str(error) if isinstance(error, StreamfuseError) else type(error).__name__


@dataclass
class RequestTrace:
    """The HTTP statuses and the exception of one call to Apprise."""

    last_status: int = 0
    redirect_status: int = 0
    exceptions: list[BaseException] = field(default_factory=list)  # outermost first

    def get_origin(self) -> str | None:
        """The scheme, host and port of the HTTP request that raised, if one did."""
        request = getattr(self.exceptions[0], "request", None) if self.exceptions else None
        if request is None:
            return None
        url = urlsplit(request.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}/"

    def build_error(self) -> StreamfuseError:
        from requests import ConnectTimeout

        if self.redirect_status:
            return StreamfuseError(
                f"HTTP {self.redirect_status}, a redirect, which drops the message: "
                "put the final address in `notify`"
            )
        if self._has_exception(TimeoutError):
            # smtplib raises a bare TimeoutError only while it connects.
            if isinstance(self.exceptions[0], ConnectTimeout | TimeoutError):
                return StreamfuseError("the connection timed out")
            return DeliveryTimeoutError("the response timed out, so it may have arrived")
        for exception_type, reason in (
            (socket.gaierror, "the host name could not be resolved"),
            (ssl.SSLError, "the TLS handshake or certificate check failed"),
            (ConnectionRefusedError, "the connection was refused"),
        ):
            if self._has_exception(exception_type):
                return StreamfuseError(reason)
        if self.last_status >= 300:
            return StreamfuseError(f"HTTP {self.last_status}")
        cause = type(self.exceptions[0]).__name__ if self.exceptions else "it was rejected"
        return StreamfuseError(f"{cause}; `apprise -vv -b test URL` prints the details")

    def _has_exception(self, exception_type: type[BaseException]) -> bool:
        return any(isinstance(exception, exception_type) for exception in self.exceptions)


_current_trace: ContextVar[RequestTrace | None] = ContextVar("request_trace", default=None)


@contextmanager
def trace_requests() -> Iterator[RequestTrace]:
    """Records the requests that this thread makes in the block, and silences Apprise."""
    for name, level, log_filter in (
        ("apprise", logging.WARNING, _record_exception),
        ("urllib3.connectionpool", logging.DEBUG, _record_response),
    ):
        logger = logging.getLogger(name)
        logger.addFilter(log_filter)  # idempotent
        if not logger.isEnabledFor(level):
            logger.setLevel(level)
    token = _current_trace.set(trace := RequestTrace())
    try:
        yield trace
    finally:
        _current_trace.reset(token)


def _record_exception(record: logging.LogRecord) -> bool:
    """Apprise's plugins log from inside their `except` blocks."""
    trace, exception = _current_trace.get(), sys.exception()
    if trace and exception and record.levelno >= logging.WARNING:
        trace.exceptions = []
        while exception and exception not in trace.exceptions:
            trace.exceptions.append(exception)
            exception = exception.__cause__ or exception.__context__
    return False


def _record_response(record: logging.LogRecord) -> bool:
    trace = _current_trace.get()
    if trace and record.msg == _RESPONSE_LOG_FORMAT and isinstance(record.args, tuple):
        method, trace.last_status = record.args[3], int(str(record.args[6]))
        if method != "GET" and trace.last_status in _BODY_DROPPING_REDIRECTS:
            trace.redirect_status = trace.last_status
    return trace is None and record.levelno > logging.DEBUG
