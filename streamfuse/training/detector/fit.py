"""Fits a network to sounds, with progress and checkpoints, and exports it."""

import io
import logging
import math
import time
import zlib
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

import msgspec
import torch

from streamfuse.conventions import Progress, ignore_progress
from streamfuse.disk import write_atomically
from streamfuse.errors import StreamfuseError
from streamfuse.training.detector.export import export_graph
from streamfuse.training.detector.loss import MASK_OUTPUTS
from streamfuse.training.detector.mixer import Mixer
from streamfuse.training.detector.network import Network
from streamfuse.training.detector.recipe import DetectorRecipe
from streamfuse.training.detector.sounds import Sound
from streamfuse.training.detector.tensors import flush_subnormals, select_device
from streamfuse.training.detector.trainer import Trainer

_log = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_S = 30
_CALIBRATION_MIXTURES = 48


def list_outputs(labels: Sequence[str], sounds: Sequence[Sound]) -> list[str]:
    """The outputs while training: `labels`, then the auxiliary ones."""
    kinds = {sound.info.kind for sound in sounds if sound.info.label is None}
    return [*labels, *sorted(kinds - set(labels)), *MASK_OUTPUTS]


def _compute_fingerprint(sounds: Sequence[Sound], recipe: DetectorRecipe, network: Network) -> int:
    checksum = zlib.crc32(msgspec.json.encode([recipe, [sound.info for sound in sounds]]))
    for sound in sounds:
        checksum = zlib.crc32(sound.samples.data, checksum)
    return zlib.crc32(network.projection.conv.weight.numpy(force=True).tobytes(), checksum)


class DetectorFit:
    """One training run. `initial` is the network to continue from, and is changed in place.

    `Trainer` describes `teacher`.
    """

    def __init__(
        self,
        sounds: Sequence[Sound],
        labels: Sequence[str],
        recipe: DetectorRecipe,
        initial: Network | None = None,
        teacher: Network | None = None,
    ) -> None:
        device, outputs = select_device(), list_outputs(labels, sounds)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.set_float32_matmul_precision("high")
        torch.manual_seed(recipe.seed)
        network = initial or Network(outputs)
        network.replace_outputs(outputs)
        self._recipe = recipe
        self.mixer = Mixer(sounds, recipe, outputs, device)
        self.trainer = Trainer(
            network.to(device).train(), len(labels), recipe, teacher and teacher.to(device).eval()
        )
        self._fingerprint = _compute_fingerprint(sounds, recipe, network)

    def run_steps(self, checkpoint_path: Path | None, progress: Progress = ignore_progress) -> None:
        """Trains to the recipe's last step, from the checkpoint if that exists."""
        trainer, last_step, saved_s = self.trainer, self._recipe.steps, time.monotonic()
        if checkpoint_path and checkpoint_path.exists():
            self._resume(checkpoint_path)
        while trainer.step < last_step:
            with flush_subnormals():
                loss = trainer.run_step(self.mixer.draw_batch)
            progress("Training the detector", trainer.step, last_step)
            if trainer.step == last_step or time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S:
                if not math.isfinite(loss.item()):
                    raise StreamfuseError(
                        f"the loss is {loss.item()} at step {trainer.step}: "
                        f"lower learning_rate from {self._recipe.learning_rate}"
                    )
                if checkpoint_path:
                    self._save_checkpoint(checkpoint_path)
                saved_s = time.monotonic()

    def _save_checkpoint(self, path: Path) -> None:
        buffer = io.BytesIO()
        torch.save({"fingerprint": self._fingerprint, "state": self.trainer.get_state()}, buffer)
        write_atomically(path, buffer.getvalue())

    def _resume(self, path: Path) -> None:
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
            fingerprint, state = checkpoint["fingerprint"], checkpoint["state"]
        except Exception:  # PyTorch's errors for a damaged file share no narrower base
            raise StreamfuseError(f"{path} is not a checkpoint: move or delete it") from None
        if fingerprint != self._fingerprint:
            raise StreamfuseError(
                f"{path} is the checkpoint of a run with other data, options or recipe: "
                "repeat that run, or delete the file to start again"
            )
        self.trainer.set_state(state)
        _log.info("resuming from step %d of %s", self.trainer.step, path)

    def export_graph(self, outputs: Sequence[str]) -> bytes:
        batches = (self.mixer.draw_batch(step).mel.cpu().numpy() for step in count())
        mels = islice((mel for batch in batches for mel in batch), _CALIBRATION_MIXTURES)
        return export_graph(self.trainer.average, outputs, mels)
