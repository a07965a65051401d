"""The logits of a pretrained YAMNet, read from a TFLite file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.extras import require_extra
from streamfuse.model.features.base import FrameFeature, Frames, Stage, StageSetup

_CLASSES = 521
_DEFAULT_WINDOW = 15_600
_PEAK_LEVEL = 0.5  # each window's peak, so that gain does not matter
_SCORE_RANGE = np.array([1e-7, 1 - 1e-4], np.float32)


def _compute_logit(scores: Array) -> Array:
    return np.log(scores / (1 - scores))


@contextmanager
def _suppress_info_logs() -> Iterator[None]:
    """TFLite's native code writes INFO lines to standard error, and has no setting for that."""
    with tempfile.TemporaryFile() as captured:
        standard_error = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
            captured.seek(0)
            with suppress(OSError):
                os.write(2, b"".join(line for line in captured if not line.startswith(b"INFO:")))


def _strip_sigmoid(content: bytes) -> bytes | None:
    """The network without its last two operators, if those are a sigmoid in 8 bits and its
    decoding.

    Such a sigmoid, as in Google's file, rounds nearly every score to 0.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    codes = [model.operatorCodes[operator.opcodeIndex] for operator in graph.operators[-2:]]
    last_operators = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in codes]
    if last_operators != [schema.BuiltinOperator.LOGISTIC, schema.BuiltinOperator.DEQUANTIZE]:
        return None
    sigmoid = graph.operators.pop(-2)
    graph.operators[-1].inputs = sigmoid.inputs
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Yamnet:
    """Shapes come from the file: Google's takes a flat waveform, others a batch of one.

    With `from_scores`, the logits are computed back from the scores, even from rounded ones.
    """

    def __init__(self, path: Path, from_scores: bool = False) -> None:
        require_extra("pretrained", "--pretrained", "ai_edge_litert")
        from ai_edge_litert.interpreter import Interpreter

        if not path.is_file():
            raise StreamfuseError(
                f"there is no network file {path}; `--pretrained yamnet` downloads Google's"
            )
        try:
            with _suppress_info_logs():
                # Which checks the file.
                self._interpreter: Any = Interpreter(str(path), num_threads=1)
                stripped = None if from_scores else _strip_sigmoid(path.read_bytes())
                if stripped:
                    self._interpreter = Interpreter(model_content=stripped, num_threads=1)
                input_details = self._interpreter.get_input_details()[0]
                if np.prod(input_details["shape"]) == 1:  # it takes any length
                    self._interpreter.resize_tensor_input(
                        input_details["index"], [*input_details["shape"][:-1], _DEFAULT_WINDOW]
                    )
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise StreamfuseError(f"{path} is not a TFLite network: {error}") from None
        self._outputs_logits = stripped is not None
        self._input_details = self._interpreter.get_input_details()[0]
        self.window = int(np.prod(self._input_details["shape"]))
        outputs = [
            output
            for output in self._interpreter.get_output_details()
            if output["shape"][-1] == _CLASSES
        ]
        if (
            not outputs
            or self._input_details["dtype"] != np.float32
            or self.window not in self._input_details["shape"]
        ):
            raise StreamfuseError(
                f"{path} is not YAMNet: it must take a waveform and give {_CLASSES} scores"
            )
        self._output_index = outputs[0]["index"]

    def __call__(self, samples: Array, max_gain: float = np.inf) -> Array:
        window = np.zeros(self.window, np.float32)
        window[: len(samples)] = samples - samples.mean()
        window *= min(max_gain, _PEAK_LEVEL / (np.abs(window).max() + 1e-9))
        self._interpreter.set_tensor(
            self._input_details["index"], window.reshape(self._input_details["shape"])
        )
        self._interpreter.invoke()
        output = self._interpreter.get_tensor(self._output_index).reshape(-1, _CLASSES)[0]
        if self._outputs_logits:
            return np.clip(output, *_compute_logit(_SCORE_RANGE))
        return _compute_logit(np.clip(output, *_SCORE_RANGE))

    def split_windows(self, samples: Array) -> Array:
        """Along the last axis. They overlap by half or more, and the last ends with the audio."""
        last_start = max(0, samples.shape[-1] - self.window)
        starts = np.linspace(0, last_start, 1 + round(2 * last_start / self.window + 0.3)).astype(
            int
        )
        return np.stack([samples[..., start : start + self.window] for start in starts], axis=-2)

    def compute_max_logits(self, samples: Array) -> Array:
        """Each class's highest logit in mono audio."""
        return np.max([self(window) for window in self.split_windows(samples)], axis=0)

    @cached_property
    def fingerprint(self) -> Array:
        """The logits of a few fixed sounds. Models store them, so the sounds must never change."""
        time_s = np.arange(self.window) / RATE_HZ
        noise = np.sin(np.arange(self.window) ** 2 / 7.3)
        sounds = [
            np.sin(2000 * time_s + 9000 * time_s**2),
            np.sin(19_000 * time_s) * (time_s % 0.25 < 0.125),
            (time_s * 140 + np.sin(30 * time_s)) % 1,
            noise * np.exp(-30 * (time_s % 0.2)),
        ]
        return np.array([self(sound + 0.02 * noise) for sound in sounds])


load_yamnet = cache(Yamnet)


def _open_logits(setup: StageSetup) -> Stage:
    if setup.yamnet_path is None or setup.rate_hz != RATE_HZ:
        raise StreamfuseError(f"network features need --pretrained and rate_hz = {RATE_HZ}")
    yamnet = load_yamnet(
        setup.yamnet_path, from_scores=bool(setup.fitted_parameters.get("from_scores"))
    )
    recent: Array | None = None

    def process_chunk(audio: Frames) -> Frames:
        nonlocal recent
        samples = audio.values if recent is None else np.hstack([recent, audio.values])
        recent = samples[:, -yamnet.window // 2 :]
        windows = yamnet.split_windows(samples)
        logits = np.array([[yamnet(window) for window in row] for row in windows])
        return Frames(logits, (windows.var(axis=2) + 1e-20) ** 0.25)

    return process_chunk


class _MeanAndMaximum:
    def summarise_chunk(self, frames: Frames) -> tuple[Array, Array, Array]:
        assert frames.weights is not None
        total = (frames.weights[:, None] @ frames.values)[:, 0]
        return frames.weights.sum(axis=1, keepdims=True), total, frames.values.max(axis=1)

    def merge(self, earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
        return earlier[0] + later[0], earlier[1] + later[1], np.maximum(earlier[2], later[2])

    def finish(self, state: tuple[Array, ...]) -> Array:
        return np.hstack([state[1] / state[0], state[2]])


FRAME_FEATURES = {
    "logits": FrameFeature(None, _open_logits, aggregators={"mean_max": _MeanAndMaximum()})
}
