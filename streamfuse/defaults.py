"""Default addresses, directories and limits. Imports quickly enough for `--help`."""

import zlib
from pathlib import Path

import platformdirs

from streamfuse.names import get_name_key

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"
DEFAULT_HUB_ENDPOINT = "tcp://127.0.0.1:5566"
DEFAULT_WEB_PORT = 8556
LOOPBACK = "127.0.0.1"
HISTORY_DAYS = 90.0
HISTORY_MB = 4000.0
CLIP_DAYS = 7.0
CLIP_MB = 500.0
ZONE_ENROLMENT_S = 20


def get_default_config_path() -> Path:
    return platformdirs.user_config_path("streamfuse") / "config.toml"


def get_default_history_path() -> Path:
    return platformdirs.user_data_path("streamfuse") / "history.sqlite3"


def get_default_hub_history_path() -> Path:
    return platformdirs.user_data_path("streamfuse") / "hub.sqlite3"


def get_default_clips_directory() -> Path:
    return platformdirs.user_data_path("streamfuse") / "clips"


def get_taught_starter_path() -> Path:
    return platformdirs.user_data_path("streamfuse") / "taught.sfm"


def get_taught_open_path() -> Path:
    return platformdirs.user_data_path("streamfuse") / "taught-open.sfm"


def get_default_notices_directory() -> Path:
    return platformdirs.user_data_path("streamfuse") / "notices"


def get_default_cache_directory() -> Path:
    return platformdirs.user_cache_path("streamfuse")


def get_default_tokens_directory() -> Path:
    return platformdirs.user_data_path("streamfuse") / "tokens"


def get_default_resume_directory() -> Path:
    return platformdirs.user_data_path("streamfuse") / "resume"


def get_default_pause_directory() -> Path:
    return platformdirs.user_data_path("streamfuse") / "pauses"


def get_default_zones_path(room: str) -> Path:
    key = get_name_key(room)
    name = f"{key[:40]}-{zlib.crc32(key.encode()):08x}.json"  # the full name may be too long
    return platformdirs.user_data_path("streamfuse") / "zones" / name


def get_default_keys_directory() -> Path:
    return platformdirs.user_config_path("streamfuse") / "keys"
