"""The detector's network. It is causal: each layer takes and returns its recent input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamfuse.model.detector.spectrum import FRAMES_PER_OUTPUT, MEL_BANDS

EMBEDDING_SIZE = 192
_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
_MEAN_OUTPUT_FRAMES = 32
_DILATIONS = (1, 2, 4, 8, 16)
_SPECTRAL_FEATURES = 64 * 9
_INITIAL_LOGIT, _DROPOUT = -4.0, 0.1


class StreamState:
    """Prepends each layer's past input to its input. With no `pasts`, those are zeros."""

    def __init__(self, pasts: Sequence[Tensor] = ()) -> None:
        self._pasts = list(pasts)
        self.next_pasts: list[Tensor] = []

    def prepend_past(self, values: Tensor, length: int) -> Tensor:
        if self._pasts:
            values = torch.cat([self._pasts.pop(0), values], dim=2)
        else:
            values = functional.pad(values, (0, 0, length, 0))
        self.next_pasts.append(values[:, :, -length:])
        return values


class CausalLayer(nn.Module):
    """Convolution, batch normalisation and ReLU. Axes are (batch, channels, time, frequency)."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self._past_length = (kernel[0] - 1) * dilation + 1 - stride[0]
        padding = (0, kernel[1] // 2)
        self.conv = nn.Conv2d(
            input_channels, output_channels, kernel, stride, padding, (dilation, 1), bias=False
        )
        self.norm: nn.Module = nn.BatchNorm2d(output_channels)

    def forward(self, values: Tensor, state: StreamState) -> Tensor:
        if self._past_length:
            values = state.prepend_past(values, self._past_length)
        as_product = self.training and values.shape[3] == 1 and values.device.type == "cpu"
        values = self._multiply_taps(values) if as_product else self.conv(values)
        return functional.relu(self.norm(values))

    def _multiply_taps(self, values: Tensor) -> Tensor:
        """The convolution over time as one matrix product, which a CPU trains twice as fast."""
        rows, length = values[..., 0].transpose(1, 2), values.shape[2] - self._past_length
        starts = range(0, self._past_length + 1, self.conv.dilation[0])
        taps = torch.cat([rows[:, start : start + length] for start in starts], dim=2)
        weights = self.conv.weight[..., 0].transpose(1, 2).flatten(1)
        return functional.linear(taps, weights, self.conv.bias).transpose(1, 2)[..., None]


class Network(nn.Module):
    def __init__(self, outputs: Sequence[str]) -> None:
        super().__init__()
        self.spectral = nn.ModuleList([
            CausalLayer(2, 32, (4, 5), (2, 2)),
            CausalLayer(32, 48, (3, 3), (1, 2)),
            CausalLayer(48, 64, (3, 3), (2, 1)),
            CausalLayer(64, 64, (3, 3), (1, 2)),
        ])  # fmt: skip
        self.projection = CausalLayer(_SPECTRAL_FEATURES, EMBEDDING_SIZE, (1, 1))
        self.temporal = nn.ModuleList(
            CausalLayer(EMBEDDING_SIZE, EMBEDDING_SIZE, (3, 1), dilation=dilation)
            for dilation in _DILATIONS
        )
        self.outputs = list(outputs)
        self.head = _build_head(len(outputs))

    def replace_outputs(self, outputs: Sequence[str]) -> None:
        """Outputs that the network already has keep their weights."""
        head = _build_head(len(outputs)).to(self.head.weight.device)
        with torch.no_grad():
            for row, name in enumerate(outputs):
                if name in self.outputs:
                    for new, old in zip(head.parameters(), self.head.parameters(), strict=True):
                        new[row] = old[self.outputs.index(name)]
        self.outputs, self.head = list(outputs), head

    def forward(self, mel: Tensor, *pasts: Tensor) -> tuple[Tensor, ...]:
        """From (batch, frames, bands) of power to logits, embeddings and the next `pasts`."""
        state = StreamState(pasts)
        embeddings = self.apply_temporal_layers(self.apply_spectral_layers(mel, state), state)
        return self.apply_head(embeddings), embeddings.flatten(2).transpose(1, 2), *state.next_pasts

    def _enter_autocast(self, values: Tensor) -> torch.autocast:
        enabled = self.training and (values.is_cuda or _CPU_HAS_BFLOAT16)
        return torch.autocast(values.device.type, torch.bfloat16, enabled=enabled)

    def apply_spectral_layers(self, mel: Tensor, state: StreamState) -> Tensor:
        """Returns (batch, features, output frames, 1)."""
        values = _normalise_mel(mel[:, None], state).contiguous(memory_format=torch.channels_last)
        with self._enter_autocast(mel):
            for layer in self.spectral:
                values = layer(values, state)
        # The maximum over frequency responds to a pattern at any pitch.
        values = torch.cat([values, functional.max_pool2d(values, (1, 8))], dim=3)
        values = values.permute(0, 2, 3, 1).reshape(len(mel), -1, 1, _SPECTRAL_FEATURES)
        return values.permute(0, 3, 1, 2)

    def apply_temporal_layers(self, features: Tensor, state: StreamState) -> Tensor:
        """Returns (batch, `EMBEDDING_SIZE`, output frames, 1)."""
        with self._enter_autocast(features):
            values = self.projection(functional.dropout(features, _DROPOUT, self.training), state)
            for layer in self.temporal:
                values = values + layer(values, state)
        return values

    def apply_head(self, embeddings: Tensor) -> Tensor:
        """Returns logits, (batch, output frames, outputs)."""
        logits = self.head(functional.dropout(embeddings.float(), _DROPOUT, self.training))
        return logits.flatten(2).transpose(1, 2)


def _build_head(output_count: int) -> nn.Conv2d:
    head = nn.Conv2d(EMBEDDING_SIZE, output_count, 1)
    head.bias = nn.Parameter(torch.full((output_count,), _INITIAL_LOGIT))
    return head


def _normalise_mel(mel: Tensor, state: StreamState) -> Tensor:
    """Log power less each frame's mean, and less each band's mean over the last two seconds."""
    logs = torch.log(mel + 1e-4 * mel.mean(dim=3, keepdim=True) + 1e-13)
    blocks = logs.reshape(len(mel), -1, FRAMES_PER_OUTPUT, MEL_BANDS)
    means = blocks.mean(dim=2)[:, None]
    with_counts = torch.cat([means, means[..., :1] * 0 + 1], dim=3)
    with_counts = state.prepend_past(with_counts, _MEAN_OUTPUT_FRAMES - 1)
    sums = functional.avg_pool2d(with_counts, (_MEAN_OUTPUT_FRAMES, 1), 1)
    recent = (sums[..., :-1] / sums[..., -1:]).transpose(1, 2)
    change = (blocks - recent).reshape(len(mel), 1, -1, MEL_BANDS)
    return torch.cat([logs - logs.mean(dim=3, keepdim=True), change], dim=1).clamp(-10, 10) / 2.5
