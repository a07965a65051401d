"""The model file: a ZIP archive. Loading it runs no code.

`model.json` holds the fields of `Model`, with each array replaced by the name of its `.npy` member.
`detector.onnx` is the frame detector's graph.
"""

import hashlib
import io
import math
import os
import zipfile
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.disk import write_atomically
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.detector.spectrum import PowerSpectrumStream
from streamfuse.model.migration import migrate_model
from streamfuse.model.model import Model
from streamfuse.model.pretrained import attach_yamnet, resolve_yamnet_path
from streamfuse.model.recipe import Recipe, check_recipe
from streamfuse.names import validate_name

FORMAT_VERSION = 3
STARTER = Path(__file__).with_name("starter.sfm")
OPEN = STARTER.with_name("open.sfm")
SCENE_STARTER = STARTER.with_name("scene_starter.sfm")
MAX_MODEL_BYTES = 1_000_000_000
MAX_LABELS = 1000
_MAX_HEADER_BYTES = 2_000_000
_MAX_MEMBERS = 20_000
_HEADER, _GRAPH = "model.json", "detector.onnx"
_FORMAT = "streamfuse-model"

# What NumPy, zipfile and our own scorers raise on content that is not what it claims to be.
_DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.MsgspecError,
    ArithmeticError,
    AssertionError,
    EOFError,
    LookupError,
    RuntimeError,
    StopIteration,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


class _Version(msgspec.Struct):
    format: Literal["streamfuse-model"]
    version: int


class _Header(_Version):
    model: Model


class _LegacyHeader(_Version):
    """Of formats 1 and 2."""

    id: str
    labels: list[str]
    recipe: Recipe
    card: dict[str, Any]


def check_model(model: Model) -> None:
    """Raises unless the model gives a probability for each label on a test signal."""
    check_recipe(model.recipe)
    model.active_fusion  # noqa: B018 (raises if the model needs YAMNet and has none)
    if not 2 <= len(model.labels) <= MAX_LABELS:
        raise StreamfuseError(f"it has {len(model.labels):,} labels, not 2 to {MAX_LABELS:,}")
    for label in model.labels:
        validate_name(label, "label")
    chirp = np.sin(np.arange(model.recipe.rate_hz // 4, dtype=np.float32) ** 2 / 9000)
    with np.errstate(all="ignore"):
        prediction = model.classify(chirp)
    if not abs(sum(prediction.scores.values()) - 1) < 1e-3:
        raise StreamfuseError("its scores are not probabilities")
    if detector := model.detector:
        outputs = DetectorStream(detector.graph).push(PowerSpectrumStream().push(chirp))
        output_count = detector.compute_logits(outputs).shape[1]
        if not (
            output_count == len(detector.labels) == len(detector.onset_thresholds)
            and detector.speech_output in (None, *range(outputs.logits.shape[1]))
        ):
            raise StreamfuseError("its detector does not fit its labels")


def check_destination(path: Path) -> None:
    """Refuses, before any work is done, a `path` that is not writable or holds other data."""
    if path.is_dir():
        raise StreamfuseError(f"{path} is a folder; name a file, such as {path / 'model.sfm'}")
    if path.is_file() and path.stat().st_size and not _is_model_file(path):
        raise StreamfuseError(f"{path} exists and is not a model, so it will not be overwritten")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise StreamfuseError(f"cannot write {path}: {directory} is not a writable folder")


def _is_model_file(path: Path) -> bool:
    """By the name of the first member, so that a damaged model may be replaced too."""
    with path.open("rb") as file:
        return _HEADER.encode() in file.read(64)


def _encode_members(model: Model) -> dict[str, bytes]:
    """The archive's members, `_HEADER` first. An array is named by its hash."""
    members = {_GRAPH: model.detector_graph} if model.detector_graph else {}

    def store_array(array: Array) -> object:
        if isinstance(array, np.generic):
            return array.item()
        if np.isnan(array).any():
            raise StreamfuseError("training failed: the model holds NaN; nothing was saved")
        stream = io.BytesIO()
        np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
        name = f"arrays/{hashlib.sha256(stream.getvalue()).hexdigest()[:20]}.npy"
        members[name] = stream.getvalue()
        return name

    stored = replace(model, detector_graph=None, yamnet_path=None)
    content = msgspec.to_builtins(stored, enc_hook=store_array)
    del content["detector_graph"], content["yamnet_path"]
    identity = msgspec.json.encode(content | {"card": None, "id": None}, order="sorted")
    content["id"] = hashlib.sha256(identity + members.get(_GRAPH, b"")).hexdigest()[:16]
    header = {"format": _FORMAT, "version": FORMAT_VERSION, "model": content}
    return {_HEADER: msgspec.json.format(msgspec.json.encode(header))} | dict(
        sorted(members.items())
    )


def save_model(model: Model, path: Path | str) -> None:
    """Checks the model, then replaces `path` atomically."""
    path = Path(path)
    check_destination(path)
    members = _encode_members(model)
    check_model(model)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # With no date, the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, file.getvalue(), sync=True)
    except OSError as error:
        raise StreamfuseError(f"cannot write {path}: {error.strerror}") from None


def _read_array(content: bytes) -> Array:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"an array holds {dtype}, not numbers")
    # A view, so that a header cannot allocate more memory than the file has bytes.
    return np.frombuffer(content, dtype, math.prod(shape), stream.tell()).reshape(shape)


def _read_model(path: Path, yamnet_path: Path | None) -> Model:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise StreamfuseError(f"it is over the limit of {MAX_MODEL_BYTES:,} bytes")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if (
            len(members) > _MAX_MEMBERS
            or sum(member.file_size for member in members) > MAX_MODEL_BYTES
            or archive.getinfo(_HEADER).file_size > _MAX_HEADER_BYTES
        ):
            raise StreamfuseError("its content is over the size limit")
        text = archive.read(_HEADER)
        version = msgspec.json.decode(text, type=_Version).version
        if version > FORMAT_VERSION:
            raise StreamfuseError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade streamfuse"
            )
        if version < FORMAT_VERSION:
            return _read_legacy_model(archive, yamnet_path)
        read_member = cache(lambda name: _read_array(archive.read(name)))
        header = msgspec.json.decode(text, type=_Header, dec_hook=lambda _, name: read_member(name))
        graph = archive.read(_GRAPH) if _GRAPH in archive.namelist() else None
    return replace(header.model, detector_graph=graph, yamnet_path=None)


def _read_legacy_model(archive: zipfile.ZipFile, yamnet_path: Path | None) -> Model:
    header = msgspec.json.decode(archive.read(_HEADER), type=_LegacyHeader)
    groups: dict[str, Arrays] = {}
    for member in archive.infolist():
        if member.filename != _HEADER:
            group, _, name = member.filename.removesuffix(".npy").rpartition("/")
            groups.setdefault(group, {})[name] = _read_array(archive.read(member))
    model = migrate_model(header.recipe, header.labels, header.card, groups, yamnet_path)
    return replace(model, id=header.id)


def is_open_model(path: Path | str | None) -> bool:
    """Whether `path` is the word `open`, and no file has that name."""
    return str(path).casefold() == "open" and not Path(str(path)).is_file()


def load_model(path: Path | str | None = None, pretrained: Path | str | None = None) -> Model:
    """The model in a file, the bundled model `open`, or by default the bundled starter.

    `pretrained` is `yamnet` or a TFLite file.
    """
    path = OPEN if is_open_model(path) else Path(STARTER if path is None else path)
    yamnet_path = resolve_yamnet_path(pretrained)  # first, so that its errors do not name the model
    try:
        model = _read_model(path, yamnet_path)
        model = attach_yamnet(model, yamnet_path) if yamnet_path else model
        check_model(model)
    except OSError as error:
        raise StreamfuseError(f"cannot read the model {path}: {error.strerror}") from None
    except StreamfuseError as error:
        raise StreamfuseError(f"cannot use the model {path}: {error}") from None
    except _DECODING_ERRORS as error:
        raise StreamfuseError(f"{path} is damaged or not a streamfuse model ({error})") from None
    return model


def load_scene_model(source: Path | str, pretrained: Path | str | None = None) -> Model:
    """The scene model in a file, or for `starter` the bundled one."""
    model = load_model(SCENE_STARTER if str(source) == "starter" else source, pretrained)
    if model.recipe.kind != "scene":
        raise StreamfuseError(
            f"{source} is a model of events; give it as --model, or train a scene model with "
            "--recipe scene"
        )
    return model
