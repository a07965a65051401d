"""The settings of a monitor, and the TOML file that holds them."""

from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.output_settings import MqttSettings, WebSettings
from streamfuse.runtime.config.reader import load_config
from streamfuse.runtime.config.settings import (
    Config,
    EventAudioSettings,
    HistorySettings,
    MicrophoneSettings,
    RecordingSettings,
    RoomSettings,
)

__all__ = [
    "AlertRule",
    "Config",
    "EventAudioSettings",
    "HistorySettings",
    "MicrophoneSettings",
    "MqttSettings",
    "RecordingSettings",
    "RoomSettings",
    "SegmenterSettings",
    "WebSettings",
    "load_config",
]
