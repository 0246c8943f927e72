from importlib.util import find_spec

import pytest

from .models import KerasBuilder, TorchBuilder


@pytest.fixture(scope="session")
def torch(skip_unless_ci):
    if not find_spec("torch"):
        skip_unless_ci("needs PyTorch: run `make install-torch`")
    import torch

    return torch


@pytest.fixture(params=["keras", "torch"])
def builder(request):
    """Builds models in each framework. Keras uses the backend of this process."""
    if request.param == "keras":
        return KerasBuilder()
    return TorchBuilder(request.getfixturevalue("torch"))
