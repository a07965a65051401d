"""The training loss. A network's outputs are its labels, kinds of negatives, then mask bands.

The last two are auxiliary tasks that are not exported. They keep information about unlabelled
sounds in the embedding, which lessons and `train` depend on.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from streamfuse.training.detector.mixer import MASK_BANDS, Batch
from streamfuse.training.detector.network import Network

MASK_OUTPUTS = [f"mask/{band}" for band in range(MASK_BANDS)]
_KIND_WEIGHT, _MASK_WEIGHT, _PEAK_WEIGHT = 0.3, 0.05, 0.12
_EMBEDDING_WEIGHT, _LOGIT_WEIGHT = 1.0, 0.03
_POSITIVE_TARGET = 0.98
_PEAK_FRAMES, _MIN_TRUE_FRAMES = 4, 6  # in output frames
_ABSENT_LOGIT = -30.0


def compute_peaks(logits: Tensor, batch: Batch, label_count: int) -> Sequence[Tensor]:
    """Each label's peak logit where it is false and where it is true, and whether it is true."""
    smoothed = functional.avg_pool1d(logits[..., :label_count].mT, _PEAK_FRAMES, 1).mT
    true, known = batch.targets[:, 2:-1, :label_count], batch.known[:, 2:-1, :label_count]
    return (
        smoothed.masked_fill(true | ~known, _ABSENT_LOGIT).amax(dim=1),
        smoothed.masked_fill(~true, _ABSENT_LOGIT).amax(dim=1),
        true.sum(dim=1) >= _MIN_TRUE_FRAMES,
    )


def compute_loss(logits: Tensor, batch: Batch, label_count: int) -> Tensor:
    """Cross-entropy of each frame, and of each label's peak: one wrong peak is a false alarm."""
    by_output = functional.binary_cross_entropy_with_logits(
        logits[..., :-MASK_BANDS],
        batch.targets * _POSITIVE_TARGET,
        batch.known.float(),
        reduction="none",
    ).mean(dim=(0, 1))
    mask = functional.binary_cross_entropy_with_logits(logits[..., -MASK_BANDS:], batch.event_mask)
    false_peaks, true_peaks, occurs = compute_peaks(logits, batch, label_count)
    peaks = functional.softplus(false_peaks) + functional.softplus(-true_peaks) * occurs
    return (
        by_output[:label_count].sum()
        + _KIND_WEIGHT * by_output[label_count:].sum()
        + _MASK_WEIGHT * MASK_BANDS * mask
        + _PEAK_WEIGHT * peaks.sum(dim=1).mean()
    )


def compute_distillation_loss(
    embeddings: Tensor, teacher_embeddings: Tensor, teacher: Network, batch: Batch, label_count: int
) -> Tensor:
    """Holds the teacher's outputs everywhere, and its embedding wherever no label sounds.

    The privacy filter reads those outputs, and a base model stores its negatives as embeddings.
    """
    logit_error = functional.mse_loss(
        teacher.apply_head(embeddings), teacher.apply_head(teacher_embeddings)
    )
    unlabelled = (batch.known & ~batch.targets)[..., :label_count].all(dim=2)
    errors = (embeddings - teacher_embeddings).square().mean(dim=(1, 3))
    embedding_error = (errors * unlabelled).mean() / teacher_embeddings.var(dim=(0, 2)).mean()
    return _LOGIT_WEIGHT * logit_error + _EMBEDDING_WEIGHT * embedding_error
