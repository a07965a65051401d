from importlib.util import find_spec

import pytest

from tests.conftest import skip_unavailable


@pytest.fixture(scope="session")
def torch():
    """Tests import the modules that need PyTorch only after they have this fixture."""
    if not (find_spec("torch") and find_spec("onnx")):
        skip_unavailable("needs the train extra")
    import torch

    torch.set_num_threads(1)
    return torch
