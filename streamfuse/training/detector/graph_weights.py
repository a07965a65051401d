"""Reads a network back from its exported graph, so that a model file is enough to fine-tune."""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from streamfuse.training.detector.network import CausalLayer, Network


def load_graph_weights(graph: bytes) -> Network:
    """Batch normalisation stays folded into the convolutions. Outputs are named `graph/INDEX`."""
    proto = onnx.load_from_string(graph).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.initializer}
    convolutions = []
    for node in proto.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in arrays:
            codes, scales = arrays[node.input[0]], arrays[node.input[1]]  # the zero point is 0
            arrays[node.output[0]] = (codes.T * scales).T.astype(np.float32)
        elif node.op_type == "Identity" and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
        elif node.op_type == "Conv":
            convolutions.append(node)
    parameters = {
        node.name: [nn.Parameter(torch.tensor(arrays[name])) for name in node.input[1:]]
        for node in convolutions
    }
    head_weight, head_bias = parameters["/network/head/Conv"]
    network = Network([f"graph/{index}" for index in range(len(head_bias))])
    network.head.weight, network.head.bias = head_weight, head_bias
    for name, layer in network.named_modules():
        if isinstance(layer, CausalLayer):
            layer.conv.weight, layer.conv.bias = parameters[f"/network/{name}/conv/Conv"]
            layer.norm = nn.Identity()
    return network
