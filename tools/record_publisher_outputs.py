"""Record the pooled features that timm and Transformers compute, for the backbones' tests.

Transformers needs another version of `tokenizers` than the lock has, so run this in its own
environment:

    uv run --no-project --with timm --with transformers python tools/record_publisher_outputs.py
"""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers

OUTPUT_PATH = Path(__file__).parents[1] / "tests/classifier/backbones/publisher_outputs.npz"
INPUT_SIZES = {
    "timm/resnet18.a1_in1k": (224,),
    "timm/efficientnet_b0.ra_in1k": (224,),
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": (224,),
    "facebook/dinov2-small": (224, 112),
}
BLOCK_COUNT = 14  # along each side of the test image


def compute_features(name: str, images: np.ndarray) -> np.ndarray:
    """Return the mean feature map, or the mean patch token followed by the class token."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        mean, deviation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        pixels = torch.tensor((images / 255 - mean) / deviation, dtype=torch.float32)
        features = model.forward_features(pixels.permute(0, 3, 1, 2))
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        batch = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")
        features = transformers.AutoModel.from_pretrained(name).eval()(**batch).last_hidden_state
    if features.ndim == 4:
        return features.mean((2, 3)).numpy()
    return torch.cat([features[:, 1:].mean(1), features[:, 0]], dim=1).numpy()


def main() -> None:
    blocks = np.random.default_rng(0).integers(256, size=(1, BLOCK_COUNT, BLOCK_COUNT, 3))
    arrays = {"blocks": blocks.astype(np.uint8)}
    for name, sizes in INPUT_SIZES.items():
        for size in sizes:
            images = arrays["blocks"].repeat(size // BLOCK_COUNT, 1).repeat(size // BLOCK_COUNT, 2)
            with torch.no_grad():
                arrays[f"{name}@{size}"] = compute_features(name, images)
    np.savez_compressed(OUTPUT_PATH, allow_pickle=False, **arrays)
    print(f"timm {timm.__version__}, Transformers {transformers.__version__}: wrote {OUTPUT_PATH}")


if __name__ == "__main__":
    main()
