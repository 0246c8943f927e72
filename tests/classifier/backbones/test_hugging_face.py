"""Hugging Face backbones against their publishers' implementations, and local directories."""

import argparse
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ropml import InputError
from ropml.classifier.backbones import hugging_face
from ropml.classifier.backbones.checkpoints import Checkpoint
from ropml.classifier.backbones.transformer_weights import convert_transformer
from ropml.classifier.inputs import InputSpec
from ropml.classifier.registry import build_network, load_initial_weights

# From tools/record_publisher_outputs.py.
PUBLISHER_OUTPUTS = dict(np.load(Path(__file__).with_name("publisher_outputs.npz")))
BLOCKS = PUBLISHER_OUTPUTS.pop("blocks")
TIMM_VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def compute_features(name, weights, size):
    model = build_network(name, weights, 3, 0, spec=InputSpec("colour", size))
    images = BLOCKS.repeat(size // 14, 1).repeat(size // 14, 2).astype(np.float32)
    return np.asarray(keras.Model(model.input, model.get_layer("pooled").output)(images))


@pytest.fixture(scope="module")
def vit_tensors(download):
    return load_file(download(TIMM_VIT) / "model.safetensors")


@pytest.mark.parametrize("key", [key for key in PUBLISHER_OUTPUTS if TIMM_VIT not in key])
def test_published_weights_give_the_publishers_features(key, download):
    name, size = key.split("@")
    download(name)
    weights, provenance = load_initial_weights(name, "auto", is_synthetic=True)
    assert provenance.kind == "published"
    features = compute_features(name, weights, int(size))
    np.testing.assert_allclose(features, PUBLISHER_OUTPUTS[key], atol=2e-4)


def test_retfound_style_checkpoint_gives_timms_features_without_its_directory(
    vit_tensors, tmp_path
):
    torch = pytest.importorskip("torch")
    state = {name: torch.tensor(tensor) for name, tensor in vit_tensors.items()}
    state |= {"mask_token": torch.zeros(1, 1, 8), "decoder_embed.weight": torch.zeros(8, 192)}
    (directory := tmp_path / "retfound").mkdir()
    torch.save({"model": state, "args": argparse.Namespace(lr=0.1)}, directory / "weights.pth")
    normalization = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(normalization))
    weights, provenance = load_initial_weights(str(directory))
    shutil.rmtree(directory)
    assert provenance.kind == "file"
    features = compute_features(str(directory), weights, 224)
    np.testing.assert_allclose(features, PUBLISHER_OUTPUTS[f"{TIMM_VIT}@224"], atol=2e-4)


def test_read_tensors_does_not_run_code_in_a_checkpoint(tmp_path):
    torch = pytest.importorskip("torch")

    class CreatesFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    torch.save({"model": CreatesFile()}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="holds more than weights"):
        Checkpoint.from_directory(tmp_path).read_tensors()
    assert not (tmp_path / "created").exists()


def test_convert_transformer_reads_transformers_vit_like_dinov2(download):
    tensors = load_file(download("facebook/dinov2-small") / "model.safetensors")
    expected = {
        name: tensor
        for name, tensor in tensors.items()
        if "layer_scale" not in name and "mask_token" not in name
    }
    vit_names = {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    vit_tensors = {"classifier.bias": np.zeros(3)}
    for name, tensor in expected.items():
        for old, new in vit_names.items():
            name = name.replace(old, new)
        vit_tensors[f"vit.{name}"] = tensor
    converted, config = convert_transformer(vit_tensors, {}, "vit")
    assert all(converted[name] is tensor for name, tensor in expected.items())
    assert (converted["encoder.layer.11.layer_scale2.lambda1"] == 1).all()
    assert (config["num_attention_heads"], config["image_size"]) == (6, 518)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"norm_pre.weight": np.ones(192, np.float32)}, r"norm_pre\.weight is unexpected"),
        ({"blocks.3.attn.qkv.bias": None}, r"layer\.3\.attention\.attention\.key\.bias is missing"),
        ({"pos_embed": np.ones((1, 196, 192), np.float32)}, "a class token and a square grid"),
    ],
)
def test_load_initial_weights_rejects_another_kind_of_vit(changes, message, vit_tensors, tmp_path):
    tensors = {name: value for name, value in (vit_tensors | changes).items() if value is not None}
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_initial_weights(str(tmp_path))


def test_build_network_rejects_a_size_that_is_no_multiple_of_the_patch_size(download):
    download(name := "facebook/dinov2-small")
    with pytest.raises(InputError, match=r"multiple of 14 .* received 256\. Try 252"):
        build_network(name, load_initial_weights(name)[0], 3, 0, spec=InputSpec(size=256))


@pytest.mark.parametrize("name", ["weights/misspelt", "./misspelt", "../a/b", "~/misspelt"])
def test_load_initial_weights_does_not_download_a_missing_directory(name, monkeypatch):
    monkeypatch.setattr(hugging_face, "download_model", pytest.fail)
    with pytest.raises(InputError, match="must be a directory with one weights file"):
        load_initial_weights(name)
