"""A real-time acoustic event monitor. Each name is imported when it is first used."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamfuse.api.classification import classify
    from streamfuse.api.monitoring import monitor, replay
    from streamfuse.api.stream import Stream
    from streamfuse.api.training import teach, train
    from streamfuse.errors import StreamfuseError
    from streamfuse.messaging.client import Client
    from streamfuse.messaging.messages import Event, Level, Message, Scene, Start, Status, Update
    from streamfuse.messaging.subscriber import Subscriber
    from streamfuse.model.file import load_model, save_model
    from streamfuse.model.model import Model, Verdict
    from streamfuse.runtime.config import Config, load_config

# On import, ONNX Runtime would store a device id and start a thread that reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Client",
    "Config",
    "Event",
    "Level",
    "Message",
    "Model",
    "Scene",
    "Start",
    "Status",
    "Stream",
    "StreamfuseError",
    "Subscriber",
    "Update",
    "Verdict",
    "classify",
    "load_config",
    "load_model",
    "monitor",
    "replay",
    "save_model",
    "teach",
    "train",
]

# Ordered by import cost, so that a subscriber does not load the audio libraries.
_EXPORTING_MODULES = (
    "errors",
    "messaging.messages",
    "messaging.subscriber",
    "messaging.client",
    "model.model",
    "model.file",
    "runtime.config",
    "api.classification",
    "api.stream",
    "api.monitoring",
    "api.training",
)


def __getattr__(name: str) -> Any:
    for module_name in _EXPORTING_MODULES if name in __all__ else ():
        if value := getattr(importlib.import_module(f"{__name__}.{module_name}"), name, None):
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
