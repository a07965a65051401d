"""One recording in the calling process, for measuring and calibrating."""

from collections.abc import Iterator

from streamfuse.audio.source import Source
from streamfuse.detection.results import ScoreRequest
from streamfuse.messaging.messages import Event, Message
from streamfuse.model.model import Model
from streamfuse.runtime.config import Config
from streamfuse.runtime.driver import Driver, PacingMode, SourceReader
from streamfuse.runtime.models import load_models

_DEFAULTS = Config()


def _run_iterations(
    source: Source, model: Model, config: Config, room_name: str
) -> Iterator[tuple[list[Message], list[ScoreRequest]]]:
    with Driver(
        load_models(config, model, scenes=False), config, 0, PacingMode.MAX_THROUGHPUT
    ) as driver:
        requests: list[ScoreRequest] = []
        room = driver.create_room(room_name or "room", source)
        room.on_request = requests.append
        driver.add_reader(SourceReader(room))
        for messages in driver.run():
            if room.error:
                raise room.error
            yield messages, requests
            requests.clear()


def iterate_events(
    source: Source, model: Model, config: Config = _DEFAULTS, room: str = ""
) -> Iterator[Event]:
    """The events that a monitor with these settings would publish, `unknown` among them."""
    for messages, _ in _run_iterations(source, model, config, room):
        yield from (message for message in messages if isinstance(message, Event))


def iterate_requests(
    source: Source, model: Model, config: Config = _DEFAULTS, room: str = ""
) -> Iterator[ScoreRequest]:
    """The final request of each sound."""
    for _, requests in _run_iterations(source, model, config, room):
        yield from requests
