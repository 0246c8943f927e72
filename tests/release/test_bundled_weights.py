"""A study keeps the segmenter that its params.yaml names, whichever weights are the latest."""

import json
from pathlib import Path

import pytest

from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.inference.view_policy import ViewPolicy
from ropml.segmentation import BUNDLED_WEIGHTS
from ropml.segmentation.bundled_weights import WEIGHTS_BY_NAME
from ropml.stages.params import render_params_yaml
from ropml.stages.segment import SegmentSettings, _store_segmenter
from ropml.study.settings import read_section

# Of ropml/segmentation/segmenter.keras at the released commit.
RELEASED_SHA256 = "e2e7ce8a8004156b730085aeb5cc947ddb0f0decc694e2d541d0a20e583fef82"


def store_segmenter(params_text):
    """Run the segment stage's first step, and return the stored file's SHA-256."""
    Path("params.yaml").write_text(params_text, encoding="utf-8")
    weights = read_section("segment", SegmentSettings).weights
    _store_segmenter(weights, ViewPolicy(False, False), has_user_masks=False)
    sha256 = compute_checksum(Path("model/segmenter/segmenter.keras"))
    assert json.loads(Path("model/segmenter/segmenter.json").read_bytes())["sha256"] == sha256
    return sha256


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "params_text", ["segment: {weights: bundled}", "segment: {weights: bundled-v1}", "rank: {}"]
)
def test_released_params_select_the_released_weights(params_text):
    assert store_segmenter(params_text) == RELEASED_SHA256


def test_new_params_pin_the_latest_weights_by_version():
    params_text = render_params_yaml("standard", synthetic=False)
    assert f"weights: bundled-v{len(WEIGHTS_BY_NAME)}\n" in params_text
    assert store_segmenter(params_text) == compute_checksum(BUNDLED_WEIGHTS)


def test_unknown_version_lists_the_bundled_names():
    with pytest.raises(InputError, match=r"bundled-v1, bundled-v2.* received 'bundled-v99'"):
        store_segmenter("segment: {weights: bundled-v99}")
