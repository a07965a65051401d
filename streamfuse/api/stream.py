"""`Stream`: the runtime's loop, driven by the caller's blocks of audio."""

from datetime import datetime
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from streamfuse.api.arguments import build_settings, parse_start_time, split_model_argument
from streamfuse.audio.arrays import ArraySource, validate_array, validate_layout
from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Message, Status
from streamfuse.model.model import Model
from streamfuse.names import validate_name
from streamfuse.runtime.config import Config
from streamfuse.runtime.driver import Driver, PacingMode, SourceReader
from streamfuse.runtime.models import load_models
from streamfuse.runtime.playback.replay import open_publisher


class Stream:
    """One room, whose audio the caller pushes in blocks of any size. Use it from one thread.

        with Stream(48_000, 2) as stream:
            for block in blocks:
                for message in stream.push(block):
                    print(message)
            last_messages = stream.close()

    `start` is the time of the first sample; by default, now.
    """

    def __init__(
        self,
        rate_hz: float,
        channels: int = 1,
        *,
        room: str = "stream",
        start: datetime | str | None = None,
        model: Model | Path | str | None = None,
        scene_model: Path | str | None = None,
        pretrained: Path | str | None = None,
        config: Config | Path | str | None = None,
        updates: bool = True,
        publish: str | None = None,
        history: Path | str | None = None,
    ) -> None:
        self._source = ArraySource(validate_layout(rate_hz, channels), channels)
        self._is_time_major = False
        self._closed = False
        loaded, path = split_model_argument(model)
        settings = build_settings(
            config, 0, model=path, scene_model=scene_model, pretrained=pretrained
        )
        self._driver = Driver(
            load_models(settings, loaded),
            settings,
            0,
            PacingMode.LOW_LATENCY,
            lambda: open_publisher(settings, publish, Path(history) if history else None),
        )
        try:
            name = validate_name(room, "room")
            self._room = self._driver.create_room(name, self._source, parse_start_time(start))
        except BaseException:
            self._driver.close()
            raise
        self._room.emits_updates = updates
        self._driver.add_reader(SourceReader(self._room))
        self._driver.publisher.wait_for_subscribers()
        self.endpoint = self._driver.publisher.endpoint  # where subscribers connect, if anywhere

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def push(self, samples: ArrayLike) -> list[Message]:
        """The messages that these samples complete.

        They are shaped (samples,), (channels, samples) or (samples, channels), and are floats with
        full scale at 1, or PCM integers. The caller may reuse the array afterwards.
        """
        if self._closed:
            raise StreamfuseError("this stream is closed")
        self._source.append_samples(self._to_channels_first(validate_array(samples)))
        messages: list[Message] = []
        while not self._source.is_drained:
            messages += self._driver.run_iteration()
        return _drop_heartbeats(messages)

    def status(self) -> Status:
        """The microphones' current levels and states, and the room's activity."""
        return self._room.get_status()

    def close(self) -> list[Message]:
        """Ends the open sounds, and returns the last messages. A second call returns none."""
        self._closed = True
        self._source.end_input()
        with self._driver:
            return _drop_heartbeats([m for messages in self._driver.run() for m in messages])

    def _to_channels_first(self, samples: Array) -> Array:
        channels = len(self._source.microphones)
        shape = samples.shape if samples.ndim == 2 else (1, len(samples))
        if channels not in shape or (samples.ndim == 1 and channels > 1):
            raise StreamfuseError(
                f"this stream has {channels} channel{'s' * (channels > 1)}, "
                f"but a block is shaped {samples.shape}"
            )
        if shape[0] != shape[1]:  # a square block is laid out as the last one was
            self._is_time_major = shape[0] != channels
        return samples.reshape(shape).T if self._is_time_major else samples.reshape(shape)


def _drop_heartbeats(messages: list[Message]) -> list[Message]:
    return [message for message in messages if not isinstance(message, Status)]
