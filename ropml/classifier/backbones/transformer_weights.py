"""Converting a vision transformer's tensors to the names and shapes of Transformers' DINOv2.

DINOv2 is a ViT with a learned scale on each residual branch, so one loader serves both. The other
layouts are Transformers' ViT, and timm's, which MAE, RETFound and Meta's DINOv2 files also have.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from ropml.errors import InputError

POSITIONS_KEY = "embeddings.position_embeddings"
PATCH_KERNEL_KEY = "embeddings.patch_embeddings.projection.weight"
HEAD_COUNT_BY_WIDTH = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}  # Tiny to Huge
PREFIX_PATTERN = r"^(module\.)?(backbone\.|vit\.|dinov2\.)?"
UNUSED_PATTERN = r"decoder|(dino_|ibot_)?head\.|classifier\.|pooler\.|(embeddings\.)?mask_token"
RENAMES = {
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": POSITIONS_KEY,
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^(fc_)?norm\.": "layernorm.",
    r"^blocks\.(?:\d+\.)?(\d+)\.": r"encoder.layer.\1.",  # Meta's files group the blocks
    r"attn\.proj": "attention.output.dense",
    r"ls(\d)\.gamma": r"layer_scale\1.lambda1",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"intermediate\.dense": "mlp.fc1",
    r"(\d)\.output\.dense": r"\1.mlp.fc2",
}
BLOCK_MODULES = (
    *("norm1", "norm2", "mlp.fc1", "mlp.fc2", "attention.output.dense"),
    *(f"attention.attention.{role}" for role in ("query", "key", "value")),
)


def convert_transformer(
    tensors: Mapping[str, np.ndarray], config: Mapping[str, Any], source: str
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the tensors and the configuration of an equivalent `Dinov2Model`.

    Args:
        tensors: By name, in any of the three layouts.
        config: The publisher's. Only what the tensors' shapes do not determine is read from it.
        source: The model's name, for error messages.

    Raises:
        InputError: If the tensors are not exactly those of a plain ViT or DINOv2.
    """
    converted = _rename_tensors(tensors)
    layer_count = sum(name.endswith(".norm1.weight") for name in converted)
    modules = ["embeddings.patch_embeddings.projection", "layernorm"]
    modules += [f"encoder.layer.{i}.{name}" for i in range(layer_count) for name in BLOCK_MODULES]
    expected = {f"{module}.{role}" for module in modules for role in ("weight", "bias")}
    expected |= {"embeddings.cls_token", POSITIONS_KEY}
    scales = [
        f"encoder.layer.{i}.layer_scale{n}.lambda1" for i in range(layer_count) for n in (1, 2)
    ]
    if differences := sorted(expected ^ (converted.keys() - scales)):
        status = "missing" if differences[0] in expected else "unexpected"
        raise InputError(
            f"{source} is not a supported network: a ResNet or EfficientNet from timm, or a plain "
            f"ViT or DINOv2. As a ViT, its tensor {differences[0]} is {status}."
        )
    width, _, patch_size, _ = converted[PATCH_KERNEL_KEY].shape
    grid_size = math.isqrt(converted[POSITIONS_KEY].shape[1] - 1)
    activation = config.get("hidden_act", "gelu")
    if grid_size**2 + 1 != converted[POSITIONS_KEY].shape[1] or activation != "gelu":
        raise InputError(
            f"{source} is not a supported ViT: expected GELU, and position embeddings for a class "
            f"token and a square grid; received {activation} and {converted[POSITIONS_KEY].shape}."
        )
    if not (head_count := config.get("num_attention_heads", HEAD_COUNT_BY_WIDTH.get(width))):
        raise InputError(
            f"{source} has the non-standard width {width}. Set num_attention_heads in a "
            "config.json beside its weights."
        )
    return dict.fromkeys(scales, np.ones(width, np.float32)) | converted, {
        "model_type": "dinov2",
        "image_size": grid_size * patch_size,
        "patch_size": patch_size,
        "hidden_size": width,
        "mlp_ratio": len(converted["encoder.layer.0.mlp.fc1.bias"]) / width,
        "num_hidden_layers": layer_count,
        "num_attention_heads": head_count,
        "layerscale_value": 1.0,
        "use_mask_token": False,
        "use_swiglu_ffn": False,
        "hidden_dropout_prob": 0.0,
        "drop_path_rate": 0.0,
    }


def resize_positions(positions: np.ndarray, grid_size: int) -> np.ndarray:
    """Resample position embeddings of shape (1, 1 + patch_count, width) to another square grid.

    OpenCV's bicubic kernel is PyTorch's. Keras's is not, so KerasHub's own resampling would give
    other outputs than the publisher's.
    """
    class_position, patch_positions = positions[0, :1], positions[0, 1:]
    grids = patch_positions.T.reshape(-1, *[math.isqrt(len(patch_positions))] * 2)
    resized = [cv2.resize(grid, (grid_size,) * 2, interpolation=cv2.INTER_CUBIC) for grid in grids]
    return np.vstack([class_position, np.reshape(resized, (len(grids), -1)).T])[None]


def _rename_tensors(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, tensor in tensors.items():
        name = re.sub(PREFIX_PATTERN, "", name)
        if re.match(UNUSED_PATTERN, name):
            continue
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if "attn.qkv" in name:
            for role, part in zip(("query", "key", "value"), np.split(tensor, 3), strict=True):
                renamed[name.replace("attn.qkv", f"attention.attention.{role}")] = part
        else:
            renamed[name] = tensor
    return renamed
