"""Averages a continued network with the one that it started from.

The mean retains what the earlier network learnt from data that the continuation lacked.
"""

import torch

from streamfuse.training.detector.loss import compute_loss
from streamfuse.training.detector.mixer import Mixer
from streamfuse.training.detector.network import Network

_BATCH_COUNT, _STEP_COUNT, _LEARNING_RATE = 300, 1500, 0.005


@torch.no_grad()
def average_weights(network: Network, initial: Network) -> None:
    """In place. Outputs that `initial` lacks are unchanged."""
    rows = [network.outputs.index(name) for name in initial.outputs]
    for (name, new), old in zip(network.named_parameters(), initial.parameters(), strict=True):
        selected = rows if name.startswith("head") else slice(None)
        new[selected] = (new[selected] + old.to(new.device)) / 2


def refit_outputs(network: Network, names: list[str], mixer: Mixer, label_count: int) -> None:
    """Fits the head's weights for `names` to the embedding, which averaging has changed."""
    with torch.no_grad():
        batches = (mixer.draw_batch(step) for step in range(_BATCH_COUNT))
        examples = [(network(batch.mel)[1], batch._replace(mel=None)) for batch in batches]
    head = network.head.requires_grad_(True)
    fixed_rows = [row for row, name in enumerate(network.outputs) if name not in names]
    optimiser = torch.optim.Adam(head.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEP_COUNT)
    for step in range(_STEP_COUNT):
        embeddings, batch = examples[step % _BATCH_COUNT]
        optimiser.zero_grad()
        logits = torch.nn.functional.linear(embeddings, head.weight.flatten(1), head.bias)
        compute_loss(logits, batch, label_count).backward()
        for parameter in head.parameters():
            parameter.grad[fixed_rows] = 0
        optimiser.step()
        schedule.step()
