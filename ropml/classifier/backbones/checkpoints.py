"""The files of a model in Hugging Face's layout: downloading, finding and reading them."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ropml.errors import InputError

SAFETENSORS_NAME = "model.safetensors"
CONFIG_NAMES = ("config.json", "preprocessor_config.json")
WEIGHTS_PATTERNS = (SAFETENSORS_NAME, "*.safetensors", "*.pth", "*.pt", "pytorch_model.bin")
STATE_KEYS = ("model", "teacher", "state_dict")  # under which training scripts store the weights
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Checkpoint:
    """A model's weights file, and the merged content of the CONFIG_NAMES beside it."""

    path: Path
    config: dict[str, Any]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Find the only file that matches the first of WEIGHTS_PATTERNS with a match.

        Raises:
            InputError: If there is none, or there are several, or a configuration is corrupt.
        """
        matches = (sorted(directory.glob(pattern)) for pattern in WEIGHTS_PATTERNS)
        paths = next(filter(None, matches), [])
        if len(paths) != 1:
            raise InputError(
                f"{directory} must be a directory with one weights file (.safetensors or .pth), "
                f"found {', '.join(path.name for path in paths) or 'none'}."
            )
        config: dict[str, Any] = {}
        for path in filter(Path.exists, (directory / name for name in CONFIG_NAMES)):
            try:
                config = json.loads(path.read_bytes()) | config
            except (ValueError, TypeError) as error:
                raise InputError(f"{path} is not a JSON object: {error}") from error
        return cls(paths[0], config)

    def get_normalization(self) -> dict[str, list[float]]:
        """Return the publisher's `mean` and `deviation` of RGB in 0..1, by default ImageNet's."""
        config = self.config.get("pretrained_cfg", {}) | self.config
        return {
            "mean": list(config.get("mean", config.get("image_mean", IMAGENET_MEAN))),
            "deviation": list(config.get("std", config.get("image_std", IMAGENET_DEVIATION))),
        }

    def read_tensors(self) -> dict[str, np.ndarray]:
        """Return the tensors by name, as float32. No code in the file is executed.

        Raises:
            InputError: If the file is corrupt, or needs PyTorch and that is not installed.
        """
        from safetensors.numpy import load_file

        try:
            is_safetensors = self.path.suffix == ".safetensors"
            tensors = load_file(self.path) if is_safetensors else _read_pytorch_file(self.path)
        except ImportError as error:
            raise InputError(
                f"Reading {self.path} needs PyTorch: pip install 'ropml[torch]'."
            ) from error
        except Exception as error:  # safetensors, zipfile and pickle raise unrelated types
            raise InputError(
                f"{self.path} is corrupt, or holds more than weights ({type(error).__name__})."
            ) from error
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def download_model(repository: str) -> Path:
    """Return the directory of `repository` in Hugging Face's cache, downloading it if needed.

    Raises:
        InputError: If the download fails.
    """
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=[*CONFIG_NAMES, SAFETENSORS_NAME]))
    except Exception as error:  # the hub, its HTTP client and the disk raise unrelated types
        raise InputError(
            f"{repository} could not be downloaded from Hugging Face ({type(error).__name__}). "
            "Check the name in params.yaml. Without internet access, put the model's files in "
            "weights/NAME in the study, and set classifier.network to weights/NAME."
        ) from error


def _read_pytorch_file(path: Path) -> dict[str, np.ndarray]:
    import torch

    with torch.serialization.safe_globals([argparse.Namespace]):  # a training run's arguments
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    state = next((content[key] for key in STATE_KEYS if key in content), content)
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
