"""Finds the file that `--pretrained` names, and checks that a model was fitted to that network.

Conversions of YAMNet give different logits, so a system that was fitted to one is wrong on another.
"""

import hashlib
import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamfuse.conventions import Arrays
from streamfuse.defaults import get_default_cache_directory
from streamfuse.errors import StreamfuseError
from streamfuse.extras import require_extra
from streamfuse.model.features.yamnet import load_yamnet
from streamfuse.model.model import Model

YAMNET = "yamnet"
YAMNET_URL = (
    "https://storage.googleapis.com/download.tensorflow.org/models/tflite/task_library/"
    "audio_classification/android/lite-model_yamnet_classification_tflite_1.tflite"
)
YAMNET_SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"
_TIMEOUT_S = 15
YAMNET_FEATURE = "network.logits"
_MIN_CORRELATION = 0.95  # of fingerprints; conversions that need their own systems reach 0.74

log = logging.getLogger(__name__)


def resolve_yamnet_path(pretrained: Path | str | None) -> Path | None:
    """The path of a valid YAMNet file. `yamnet` means Google's, which is downloaded once."""
    if pretrained is None:
        return None
    path = Path(pretrained)
    if str(path).casefold() == YAMNET and not path.is_file():
        path = _fetch_yamnet()
    load_yamnet(path)
    return path


def _compute_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _fetch_yamnet() -> Path:
    path = get_default_cache_directory() / "yamnet.tflite"
    if os.access(path, os.R_OK) and _compute_sha256(path) == YAMNET_SHA256:
        return path
    require_extra("pretrained", "--pretrained", "ai_edge_litert", "pooch", "tqdm")
    import pooch
    import requests

    url = os.environ.get("STREAMFUSE_YAMNET_URL", YAMNET_URL)
    log.info("Downloading YAMNet (4 MB, Apache-2.0) to %s", path)
    pooch.get_logger().setLevel(logging.WARNING)
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_S)
    try:
        pooch.retrieve(url, YAMNET_SHA256, path.name, path.parent, downloader=download)
    except requests.HTTPError as error:
        cause = str(error)
    except requests.RequestException:
        cause = "the server cannot be reached, or the connection broke"
    except ValueError:
        cause = "the server sent another file, with the wrong SHA-256"
    except OSError as error:
        cause = f"cannot write to {path.parent} ({error.strerror or error})"
    else:
        return path
    raise StreamfuseError(
        f"cannot download YAMNet: {cause}. Get {YAMNET_URL} some other way, then save it as "
        f"{path} or give its path to --pretrained"
    )


def describe_yamnet(yamnet_path: Path) -> str:
    """For a model's card."""
    digest = _compute_sha256(yamnet_path)
    name = "Google's, `--pretrained yamnet`" if digest == YAMNET_SHA256 else yamnet_path.name
    return f"YAMNet as TFLite ({name}, SHA-256 {digest[:12]})"


def compute_yamnet_identity(yamnet_path: Path | None) -> dict[str, Arrays]:
    """The fingerprint and hash that a model stores in `fitted_features` to identify YAMNet."""
    if yamnet_path is None:
        return {}
    digest = np.frombuffer(bytes.fromhex(_compute_sha256(yamnet_path)), np.uint8)
    return {YAMNET_FEATURE: {"fingerprint": load_yamnet(yamnet_path).fingerprint, "sha256": digest}}


def matches_yamnet(identity: Arrays, yamnet_path: Path) -> bool:
    """Whether `yamnet_path` is the file that `identity` describes, or gives the same outputs."""
    if _compute_sha256(yamnet_path).startswith(identity["sha256"].tobytes().hex()):
        return True
    if "fingerprint" not in identity:
        return False
    fingerprints = identity["fingerprint"].ravel(), load_yamnet(yamnet_path).fingerprint.ravel()
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(fingerprints)[0, 1] >= _MIN_CORRELATION)


def attach_yamnet(model: Model, yamnet_path: Path) -> Model:
    """Raises if the model's YAMNet systems were fitted to another network.

    A model with no such system uses `yamnet_path` only for AudioSet's classes.
    """
    if model.yamnet_fusion and not matches_yamnet(
        model.fitted_features[YAMNET_FEATURE], yamnet_path
    ):
        raise StreamfuseError(
            f"it was trained with {model.card.get('network', 'another network')}, and would give "
            f"wrong answers with {yamnet_path}; give the network that it was trained with, "
            "or train it again"
        )
    return replace(model, yamnet_path=yamnet_path)
