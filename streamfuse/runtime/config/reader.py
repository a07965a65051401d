"""Reads a config file. Its errors name the invalid key and suggest a correction."""

import difflib
import logging
import os
import re
import tomllib
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec import Struct, structs

from streamfuse.conventions import MAX_MICROPHONES
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.names import get_label_key, get_name_key, validate_name
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.output_settings import MqttSettings, WebSettings
from streamfuse.runtime.config.settings import MAX_ROOMS, Config, MicrophoneSettings, RoomSettings

log = logging.getLogger(__name__)

MAX_BYTES = 1_000_000
MAX_LINE_CHARACTERS = 4000  # tomllib needs quadratic time for a key of many dotted parts
_NAMED_FILES = {"model": "open", "scene_model": "starter", "pretrained": "yamnet"}
_BACKSLASH_HINT = "put text with backslashes in single quotes"
_SYNTAX_HINT = (
    "In TOML a line is key = value, a [heading] or a # comment. Text, and a name with spaces, goes "
    "in quotes: straight quotes, and single quotes around backslashes. Write true or false, and a "
    "decimal point"
)
_QUOTED_URL = re.compile(r"""['"][^'"]*://.*""")  # and the remainder, which may repeat it
_MISPLACED_URL = "a URL where none is allowed (not shown, since it may hold a secret)"
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
}
_BOUND_DESCRIPTIONS = {"gt": "above", "ge": "at least", "le": "at most"}
_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_config(path: Path | str | None = None) -> Config:
    """The settings in a TOML file, whose paths are relative to it. None gives the defaults."""
    if path is None:
        return Config()
    path = Path(path)
    try:
        text = read_config_text(path)
        config = parse_config(text, path.parent)
    except StreamfuseError as error:
        raise StreamfuseError(f"{path}: {error}") from None
    has_secret = (
        re.search(r"(?m)^[^#\n]*://[^/\s]*:[^/\s]*@", text)
        or any(rule.notify for rule in config.alerts)
        or (config.mqtt and config.mqtt.password)
    )
    if has_secret and os.name == "posix" and path.stat().st_mode & 0o004:
        log.warning("%s holds a password or token that every user can read: chmod 600 it", path)
    return config


def parse_config(text: str, directory: Path) -> Config:
    """Paths in `text` are relative to `directory`."""
    try:
        config: Config = _Converter(directory).convert(parse_toml(text), Config, "")
    except StreamfuseError as error:  # it reaches `status.problems`, which needs no token
        raise StreamfuseError(_QUOTED_URL.sub(_MISPLACED_URL, str(error))) from None
    _check_config(config)
    return config


def read_config_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise StreamfuseError(f"cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StreamfuseError("this is not UTF-8 text: save it as UTF-8") from None
    if len(text) > MAX_BYTES:
        raise StreamfuseError(f"a config holds at most {MAX_BYTES:,} characters")
    return text


def parse_toml(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise StreamfuseError(f"line {number} is over {MAX_LINE_CHARACTERS} characters long")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise StreamfuseError("lists or tables are nested too deeply") from None
    except ValueError as error:
        # The line itself is not shown: it may hold a password.
        raise StreamfuseError(f"{error}. {_SYNTAX_HINT}") from None


class _Converter:
    """Walks the settings' types beside the document, to know the full name of each value."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._segmenter: dict[str, Any] = {}

    def convert(self, value: Any, value_type: Any, key_path: str) -> Any:
        if get_origin(value_type) in (Union, UnionType):  # TOML has no null
            value_type = next(option for option in get_args(value_type) if option is not NoneType)
        if get_origin(value_type) is dict:
            return self._convert_named(
                _check_table(value, key_path), get_args(value_type)[1], key_path
            )
        if get_origin(value_type) is list:
            return self._convert_list(value, get_args(value_type)[0], key_path)
        if value_type is MicrophoneSettings and isinstance(value, str):
            value = {"device": value}
        if isinstance(value_type, type) and issubclass(value_type, Struct):
            return self._convert_struct(_check_table(value, key_path), value_type, key_path)
        if value_type is Path:
            return self._convert_path(_convert_scalar(value, str, key_path), key_path)
        return _convert_scalar(value, value_type, key_path)

    def _convert_list(self, value: Any, value_type: Any, key_path: str) -> list[Any]:
        if value_type is AlertRule:
            if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
                raise StreamfuseError(f"begin each alert with a line [[{key_path}]]")
            return [
                self.convert(item, value_type, f"{key_path}[{item_number}]")
                for item_number, item in enumerate(value, 1)
            ]
        key = get_label_key(key_path.rpartition(".")[2])
        if key == "command":
            if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
                raise StreamfuseError(
                    f'{key_path} must list a program and its arguments, as in ["say", "hello"]: '
                    "no shell reads it"
                )
            return value
        if not isinstance(value, list):
            text = self.convert(value, str, key_path)
            value = [text] if key == "notify" else text.split(",")  # a URL may hold commas
        return [self.convert(item, value_type, key_path) for item in value]

    def _convert_named(
        self, table: dict[str, Any], value_type: Any, key_path: str
    ) -> dict[str, Any]:
        name_kind = {RoomSettings: "room", MicrophoneSettings: "microphone"}.get(
            value_type, "label"
        )
        values_by_name: dict[str, Any] = {}
        seen_keys: set[str] = set()
        for text, value in table.items():
            name = validate_name(text, name_kind)
            if get_name_key(name) in seen_keys:
                raise StreamfuseError(f"{key_path} has {name!r} twice")
            seen_keys.add(get_name_key(name))
            values_by_name[name] = self.convert(value, value_type, f"{key_path}.{name}")
        return values_by_name

    def _convert_struct(
        self, table: dict[str, Any], value_type: type[Struct], key_path: str
    ) -> Struct:
        fields = _get_fields(value_type)
        values: dict[str, Any] = {}
        # The top [segmenter] comes first, because a room's own only changes what it names.
        for text, value in sorted(
            table.items(), key=lambda entry: get_label_key(entry[0]) != "segmenter"
        ):
            key, field_path = get_label_key(text), f"{key_path}.{text}".lstrip(".")
            if key not in fields:
                raise StreamfuseError(
                    f"there is no setting {field_path!r:.200}; {_suggest_key(key, value_type)}"
                )
            if fields[key].name in values:
                raise StreamfuseError(f"{field_path} is given twice")
            values[fields[key].name] = self.convert(value, fields[key].type, field_path)
        if value_type is SegmenterSettings:
            values = self._segmenter | values
            if "." not in key_path:
                self._segmenter = values
        try:
            return value_type(**values)
        except ValueError as error:
            raise StreamfuseError(f"{key_path}.{error}".lstrip(".")) from None

    def _convert_path(self, text: str, key_path: str) -> Path:
        if text.casefold() == _NAMED_FILES.get(get_label_key(key_path)):
            return Path(text.casefold())
        try:
            return self._directory.absolute() / Path(text.replace("\\", "/")).expanduser()
        except RuntimeError:
            raise StreamfuseError(
                f"{key_path} starts with a home directory that does not exist"
            ) from None


@cache
def _get_fields(struct_type: type[Struct]) -> dict[str, structs.FieldInfo]:
    """By key. Cached, since `structs.fields` evaluates the annotations on each call."""
    return {field.encode_name: field for field in structs.fields(struct_type)}


def _check_table(value: Any, key_path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        name = "rooms.NAME" if get_label_key(key_path) == "rooms" else key_path
        raise StreamfuseError(f"{key_path} must be a table: put its entries under a line [{name}]")
    return value


def _convert_scalar(value: Any, value_type: Any, key_path: str) -> Any:
    base_type, *limits = (
        get_args(value_type) if get_origin(value_type) is Annotated else (value_type,)
    )
    if isinstance(value, str):
        if re.search(r"[\x00-\x1f]", value):  # "sounds\test" holds a tab
            raise StreamfuseError(f"{key_path} holds a control character; {_BACKSLASH_HINT}")
        value = value.strip()
        if not value:
            raise StreamfuseError(f"{key_path} is empty: give a value or remove it")
        if base_type is bool:
            value = _BOOLEAN_WORDS.get(value.casefold(), value)
        elif base_type is float and re.fullmatch(r"0,\d+|\d+,\d\d?", value):  # 1,000 is ambiguous
            value = value.replace(",", ".")
    try:
        return msgspec.convert(value, value_type, strict=False)
    except msgspec.ValidationError:
        bounds = [
            f"{words} {getattr(limit, bound):g}"
            for limit in limits
            for bound, words in _BOUND_DESCRIPTIONS.items()
            if getattr(limit, bound) is not None
        ]
        expected = (
            f"{_TYPE_DESCRIPTIONS[base_type]}{' of ' if bounds else ''}{' and '.join(bounds)}"
        )
        is_secret = "://" in repr(value) or get_label_key(key_path).endswith(".password")
        provided = "" if is_secret else f", not {value!r:.60}"
        raise StreamfuseError(f"{key_path} must be {expected}{provided}") from None


def _suggest_key(key: str, value_type: type[Struct]) -> str:
    """The fix for an unknown key: another spelling, or the same one under another heading."""
    sections: dict[str, Any] = {
        "at the top, before any [heading]": Config,
        "under [rooms.NAME]": RoomSettings,
        "in a microphone of [rooms.NAME.microphones]": MicrophoneSettings,
        "under [[alerts]]": AlertRule,
        "under [web]": WebSettings,
        "under [mqtt]": MqttSettings,
    }
    for field in structs.fields(Config):
        if isinstance(field.default, Struct):
            sections[f"under [{field.name}]"] = field.type
    matches = [
        section
        for section, section_type in sections.items()
        if key in section_type.__struct_encode_fields__
    ]
    if matches and not difflib.get_close_matches(
        key, value_type.__struct_encode_fields__, cutoff=0.8
    ):
        return f"it belongs {' or '.join(matches)}"
    return format_suggestion(key[:100], value_type.__struct_encode_fields__)


def _check_config(config: Config) -> None:
    try:
        Endpoint.parse(config.publish)
    except StreamfuseError as error:
        raise StreamfuseError(f"publish: {error}") from None
    if len(config.rooms) > MAX_ROOMS:
        raise StreamfuseError(f"one monitor takes up to {MAX_ROOMS} rooms: join several with a hub")
    for name, room in config.rooms.items():
        if len(room.microphones) > MAX_MICROPHONES:
            raise StreamfuseError(f"rooms.{name} has more than {MAX_MICROPHONES} microphones")
        microphones_by_input: dict[tuple[str | None, int], str] = {}
        for microphone, settings in room.microphones.items():
            first_microphone = microphones_by_input.setdefault(
                (settings.device, settings.channel), microphone
            )
            if first_microphone != microphone:
                raise StreamfuseError(
                    f"rooms.{name}: {first_microphone!r} and {microphone!r} are the same channel "
                    "of the same device; give each its own `channel`"
                )
