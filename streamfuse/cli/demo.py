"""`streamfuse demo`."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from streamfuse.cli import options
from streamfuse.cli.options import OutputFormat
from streamfuse.cli.output import log_info
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.web import DEFAULT_PORT

if TYPE_CHECKING:
    from streamfuse.messaging.messages import Stored

_EPHEMERAL_ENDPOINT = "tcp://127.0.0.1:0"
_SPEED = 4.0
_DELIVERY_TIMEOUT_S = 10.0
_HEADER = f"{'onset':>6} {'offset':>6}  {'played':<10} {'heard':<22} score  microphone weights\n"


def command(
    web: options.Web = False,
    web_port: options.WebPort = DEFAULT_PORT,
    speed: options.Speed = None,
    model: options.Model = None,
    scene_model: options.SceneModel = None,
    pretrained: options.Pretrained = None,
    publish: options.Publish = None,
    workers: options.Workers = None,
    format: options.Format = OutputFormat.TABLE,
) -> None:
    """Play a synthetic four-microphone room through the pipeline, and subscribe to its events.

    It needs no microphone and stores nothing. With --web it loops in real time until Ctrl-C.
    """
    from streamfuse.conventions import RATE_HZ
    from streamfuse.messaging.history import History
    from streamfuse.messaging.messages import Stored
    from streamfuse.messaging.publisher import Publisher
    from streamfuse.messaging.storage.event_audio import EventAudioStore
    from streamfuse.messaging.subscriber import Subscriber
    from streamfuse.outputs.web import serve_dashboard
    from streamfuse.runtime.config import Config, EventAudioSettings
    from streamfuse.runtime.models import load_models
    from streamfuse.runtime.playback.inputs import ArrayInput
    from streamfuse.runtime.playback.player import Playback
    from streamfuse.runtime.wakeup import stop_on_signals
    from streamfuse.training.augmentation.demo_room import synthesise_demo_room

    scenes = Path(scene_model or "starter") if scene_model or web else None
    config = Config(
        model=model,
        scene_model=scenes,
        pretrained=pretrained,
        workers=workers,
        clips=EventAudioSettings(enabled=True),
    )
    samples, reference_events = synthesise_demo_room()
    duration_s = samples.shape[1] / RATE_HZ
    format_table_line = partial(_format_table_line, reference_events, duration_s)
    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamfuse-")))
        playback = Playback(
            [ArrayInput("demo", ("demo",), "demo", samples=samples, is_looping=web)],
            load_models(config),
            config,
            speed=(1.0 if web else _SPEED) if speed is None else speed,
            open_publisher=lambda: Publisher(
                publish or _EPHEMERAL_ENDPOINT,
                history=History(directory / "history.sqlite3"),
                clips=EventAudioStore(directory / "clips", max_mb=50, keep_speech=True),
                backpressure=True,
            ),
        )
        endpoint = str(stack.enter_context(playback).endpoint)
        # `since` recovers any message sent before this subscriber is connected.
        subscriber = stack.enter_context(Subscriber(["event/", "scene/"], endpoint, since="all"))
        log_info(
            f"This room is synthetic: {duration_s:.0f} s of generated sounds on "
            f"{len(samples)} microphones.\nIts events are published on {endpoint}, "
            "and a subscriber prints them."
        )
        if web:
            log_info(f"Dashboard: {stack.enter_context(serve_dashboard(endpoint, port=web_port))}")
        if format == OutputFormat.TABLE:
            print(_HEADER, end="", flush=True)
        for _, sent in playback.run(stop):
            if isinstance(sent, Stored):
                received = subscriber.receive(_DELIVERY_TIMEOUT_S)
                if not isinstance(received, Stored):
                    raise StreamfuseError(f"no message came through {endpoint}: is a firewall on?")
                sys.stdout.write(format.format_line(received, format_table_line))
                sys.stdout.flush()
    log_info(
        "Next: `streamfuse monitor` listens to your microphone; `streamfuse replay FILE` to a file."
    )


def _format_table_line(
    reference_events: Sequence[tuple[float, float, str]], duration_s: float, message: "Stored"
) -> str:
    from streamfuse.messaging.messages import Event

    reference_labels, label, weights = "", f"scene: {message.label}", ""
    if isinstance(message, Event):
        loop_start_s = message.onset // duration_s * duration_s
        onset_s, offset_s = message.onset - loop_start_s, message.offset - loop_start_s
        reference_labels = ", ".join(
            name
            for start_s, end_s, name in reference_events
            if start_s < offset_s and onset_s < end_s
        )
        label = message.label
        weights = " ".join(f"{microphone.weight:.2f}" for microphone in message.microphones)
    return (
        f"{message.onset:6.2f} {message.offset:6.2f}  {reference_labels:<10} {label:<22} "
        f"{message.score:5.2f}  {weights}\n"
    )
