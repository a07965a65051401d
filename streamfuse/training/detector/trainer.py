"""One step of optimisation, and the state from which a run resumes."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from streamfuse.training.detector.loss import compute_distillation_loss, compute_loss
from streamfuse.training.detector.mixer import Batch
from streamfuse.training.detector.network import Network, StreamState
from streamfuse.training.detector.recipe import DetectorRecipe

_MOMENTUM = 0.95
_TRAINED_FILTER_RMS = 0.1
_MAX_WARMUP_STEPS, _MAX_AVERAGED_STEPS = 100, 400
_DECAY_FRACTION = 0.65  # of the steps, over which the learning rate falls to 0


def _compute_step_scale(conv: nn.Conv2d) -> Tensor | float:
    """Gives the step size of AdamW, relative to each filter's scale in a normalised layer."""
    filters = conv.weight.detach().flatten(1)
    scale = 0.2 * filters.shape[1] ** 0.5
    if conv.bias is None:
        return scale
    # An exported layer has its normalisation folded in, which shrinks some filters tenfold.
    return scale * filters.square().mean(dim=1, keepdim=True).sqrt() / _TRAINED_FILTER_RMS


class _Muon(torch.optim.Optimizer):
    """PyTorch's Muon takes no kernels, and works in bfloat16, which many CPUs emulate slowly."""

    def __init__(self, convolutions: Iterable[nn.Conv2d], weight_decay: float) -> None:
        self._scales = {conv.weight: _compute_step_scale(conv) for conv in convolutions}
        super().__init__(list(self._scales), {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if kernel not in self.state:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
            update = kernel.grad.lerp(momentum, _MOMENTUM).flatten(1)
            update = update / (update.norm() + 1e-7)
            for _ in range(5):  # Newton-Schulz iterations towards an orthogonal matrix
                gram = update @ update.T
                polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.addmm(update, polynomial, update, beta=3.4445)
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_((update * self._scales[kernel]).view(kernel.shape), alpha=group["lr"])


class Trainer:
    """Muon for the hidden layers and AdamW for the rest. `average` is the network to export."""

    def __init__(
        self,
        network: Network,
        label_count: int,
        recipe: DetectorRecipe,
        teacher: Network | None = None,
    ) -> None:
        """Parameters that do not require gradients stay frozen. A `teacher` has the same spectral
        layers, and the network is held close to it by `compute_distillation_loss`."""
        self._teacher = teacher
        self._network = network.to(memory_format=torch.channels_last)
        self._label_count, self._recipe = label_count, recipe
        self.average, self.step = copy.deepcopy(network).eval(), 0
        layers = [*network.spectral[1:], network.projection, *network.temporal]
        hidden = [layer.conv for layer in layers if layer.conv.weight.requires_grad]
        kernels = {conv.weight for conv in hidden}
        others = [p for p in network.parameters() if p.requires_grad and p not in kernels]
        self._optimisers = [
            _Muon(hidden, recipe.weight_decay),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.01),
        ]
        self._stateful = [self._network, self.average, *self._optimisers]
        self._current, self._averaged = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (network, self.average)
        )

    def get_state(self) -> list[Any]:
        return [self.step, *(part.state_dict() for part in self._stateful)]

    def set_state(self, state: list[Any]) -> None:
        self.step, *state_dicts = state
        for part, state_dict in zip(self._stateful, state_dicts, strict=True):
            part.load_state_dict(state_dict)

    def _compute_loss(self, batch: Batch) -> Tensor:
        features = self._network.apply_spectral_layers(batch.mel, StreamState())
        embeddings = self._network.apply_temporal_layers(features, StreamState())
        loss = compute_loss(self._network.apply_head(embeddings), batch, self._label_count)
        if teacher := self._teacher:
            original = teacher.apply_temporal_layers(features.float(), StreamState())
            loss = loss + compute_distillation_loss(
                embeddings, original, teacher, batch, self._label_count
            )
        return loss

    def run_step(self, draw_batch: Callable[[int], Batch]) -> Tensor:
        """Returns the loss, on the device, so that the caller decides when to wait for it."""
        recipe, batch = self._recipe, draw_batch(self.step)
        torch.manual_seed(recipe.seed << 24 | self.step)  # for dropout
        if recipe.freeze_step is not None and self.step >= recipe.freeze_step:
            self._network.spectral[:2].requires_grad_(False).eval()  # saves a third of the time
        self._network.zero_grad()
        loss = self._compute_loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 2.0)
        warmup = (self.step + 1) / min(_MAX_WARMUP_STEPS, recipe.steps / 20)
        decay = (1 - self.step / recipe.steps) / _DECAY_FRACTION
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(1, warmup, decay)
            optimiser.step()
        torch._foreach_lerp_(
            self._averaged, self._current, 1 / min(1 + self.step / 10, _MAX_AVERAGED_STEPS)
        )
        self.step += 1
        return loss.detach()
