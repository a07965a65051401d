"""Converts a trained network to the ONNX graph that a model file holds."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper
from onnxruntime import quantization
from torch import Tensor, nn

from streamfuse.conventions import Array
from streamfuse.model.detector.spectrum import MEL_FILTERS
from streamfuse.training.detector.network import Network


class _SpectrumNetwork(nn.Module):
    """The network for one stream of power spectra."""

    def __init__(self, network: Network, outputs: Sequence[str]) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()
        self.network.replace_outputs(outputs)

    def forward(self, power: Tensor, *pasts: Tensor) -> tuple[Tensor, ...]:
        mel = power @ torch.tensor(MEL_FILTERS)
        logits, embeddings, *next_pasts = self.network(mel[None], *pasts)
        return logits.flatten(0, 1), embeddings.flatten(0, 1), *next_pasts


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[dict[str, Array]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


@contextmanager
def _silence_root_logger() -> Iterator[None]:
    """The quantiser logs advice there. With no handler, that would also configure one for good."""
    logging.root.addHandler(handler := logging.NullHandler())
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(handler)


def export_graph(network: Network, outputs: Sequence[str], mels: Iterable[Array]) -> bytes:
    """A graph of `outputs` with 8-bit convolutions, whose activation ranges come from `mels`.

    Weights use 7 bits, since processors without VNNI saturate on 8.
    """
    module, power = _SpectrumNetwork(network, outputs).eval(), torch.ones(16, len(MEL_FILTERS))
    with torch.no_grad():
        pasts = {f"past{n}": torch.zeros(past.shape) for n, past in enumerate(module(power)[2:])}
    zeros = {name: past.numpy() for name, past in pasts.items()}
    # The pseudo-inverse is inexact in the faintest bands, which must not become negative.
    mel_to_power = np.linalg.pinv(MEL_FILTERS)
    feeds = ({"power": np.maximum(mel @ mel_to_power, 0), **zeros} for mel in mels)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        torch.onnx.export(
            module,
            (power, *pasts.values()),
            float_path,
            input_names=["power", *pasts],
            output_names=["logits", "embeddings", *(f"next_{name}" for name in pasts)],
            dynamic_axes={"power": {0: "frames"}},
            opset_version=17,
            dynamo=False,
        )
        with _silence_root_logger():
            quantization.quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(feeds),
                op_types_to_quantize=["Conv", "Relu"],
                nodes_to_exclude=["/network/head/Conv"],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        model = onnx.load(int8_path)
    _quantise_pasts(model.graph)
    return model.SerializeToString()


def _quantise_pasts(graph: onnx.GraphProto) -> None:
    """Prepends each hidden layer's past in 8 bits. In floats that takes a quarter of the time.

    `Concat, Quantize, Dequantize, Slice` becomes `Quantize, Concat, Slice`, where the new Quantize
    is left out if its input has just been dequantised.
    """
    producers = {node.output[0]: node for node in graph.node}
    # The first two pasts hold negative values, so their initial state is not the code 0.
    for past, next_past in zip(graph.input[3:], graph.output[4:], strict=True):
        slice_node = producers[next_past.name]
        dequantise = producers[slice_node.input[0]]
        quantise = producers[dequantise.input[0]]
        concat = producers[quantise.input[0]]
        source = producers[concat.input[1]]
        graph.node.remove(quantise)
        if source.op_type == "DequantizeLinear":
            concat.input[1], dequantise.input[1:] = source.input[0], source.input[1:]
            if not any(source.output[0] in node.input for node in graph.node):
                graph.node.remove(source)
        else:
            quantise.input[0], concat.input[1] = concat.input[1], quantise.output[0]
            graph.node.insert(list(graph.node).index(concat), quantise)
        slice_node.input[0] = dequantise.input[0] = concat.output[0]
        # With channels last, as ONNX Runtime's kernels take them, its transpositions cancel.
        concat.input[0], slice_node.output[0] = f"{past.name}_nchw", f"{next_past.name}_nchw"
        graph.node.insert(
            0, helper.make_node("Transpose", [past.name], concat.input[:1], perm=(0, 3, 1, 2))
        )
        graph.node.append(
            helper.make_node("Transpose", slice_node.output, [next_past.name], perm=(0, 2, 3, 1))
        )
        _, channel_count, *size = (axis.dim_value for axis in past.type.tensor_type.shape.dim)
        for value in past, next_past:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(onnx.TensorProto.UINT8, [1, *size, channel_count])
            )
    del graph.value_info[:]  # it holds the former types
