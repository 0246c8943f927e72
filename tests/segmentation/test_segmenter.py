import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import skimage.data
from click.testing import CliRunner

import ropml
from ropml.commands.segment import command
from ropml.images import read_mask, read_photo, write_png
from ropml.parallel import map_in_threads
from ropml.segmentation import BUNDLED_WEIGHTS, Segmenter, draw_overlay, load_segmenter
from ropml.segmentation.bundled_weights import WEIGHTS_BY_NAME
from ropml.segmentation.scores import compute_centreline_f1, compute_dice
from ropml.synthetic import draw_retina


@pytest.fixture(scope="module")
def retina():
    return draw_retina(0.6, 0.5, seed=7)


@pytest.mark.parametrize("trait", [0.0, 1.0])
@pytest.mark.parametrize(("name", "area_tolerance"), [("bundled-v1", 0.12), ("bundled-v2", 0.15)])
def test_segment_recovers_synthetic_vessels_and_disc(trait, name, area_tolerance):
    retina = draw_retina(trait, trait, seed=3)
    segmentation = ropml.segment(retina.photo, WEIGHTS_BY_NAME[name])
    assert segmentation.problem is None
    assert compute_dice(segmentation.vessels > 0.5, retina.vessels > 0.5) > 0.8
    assert (segmentation.vessels > 0.5).sum() == pytest.approx(
        (retina.vessels > 0.5).sum(), rel=area_tolerance
    )
    assert segmentation.disc == pytest.approx(retina.disc, abs=5)
    assert segmentation.disc_diameter == pytest.approx(retina.disc_diameter, rel=0.15)


def test_segment_is_equivariant_to_scaling_and_padding(retina):
    large = cv2.resize(retina.photo, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    segmentation = ropml.segment(np.pad(large, ((30, 0), (200, 10), (0, 0))))
    reference = cv2.resize(retina.vessels, None, fx=2, fy=2) > 0.5
    assert compute_dice(segmentation.vessels[30:, 200:-10] > 0.5, reference) > 0.8
    assert segmentation.disc == pytest.approx(2 * np.array(retina.disc) + (200, 30), abs=10)
    assert segmentation.disc_diameter == pytest.approx(2 * retina.disc_diameter, rel=0.15)


def remove_vessels(photo):
    field_mask = photo.max(axis=2, keepdims=True) > 30
    noise = np.random.default_rng(0).normal(0, 2, photo.shape)
    return (field_mask * (noise + np.array([180, 100, 50]))).astype(np.uint8)


@pytest.mark.parametrize(
    ("degrade_photo", "problem"),
    [
        (np.zeros_like, "no retina"),
        (lambda photo: np.full_like(photo, 255), "no retina"),
        (lambda photo: photo[:20], "cropped field"),
        (lambda _: skimage.data.coffee(), "no retina"),
        (lambda _: skimage.data.text(), "no retina"),
        (lambda photo: photo // 10, "too dark"),
        (lambda photo: cv2.GaussianBlur(photo, (0, 0), 4), "blurred"),
        (remove_vessels, "too few vessels"),
    ],
)
def test_segment_reports_why_a_photograph_is_ungradable(retina, degrade_photo, problem):
    assert ropml.segment(degrade_photo(retina.photo)).problem == problem


@pytest.mark.parametrize("blur", [8, 12, 20])
def test_segment_rejects_quantization_steps_in_blurred_photographs(blur):
    for seed in range(4):
        photo = draw_retina(0.5, 0.5, seed).photo
        assert ropml.segment(cv2.GaussianBlur(photo, (0, 0), blur)).problem


def test_segmenter_is_thread_safe(retina):
    segmenter = Segmenter()
    expected_segmentation = segmenter.segment_in_working_frame(retina.photo)
    photos = [retina.photo * 0, np.rot90(retina.photo), retina.photo]
    black, _, third = map_in_threads(segmenter.segment_in_working_frame, photos, "")
    assert black.frame is None
    assert (
        np.array_equal(third.vessels, expected_segmentation.vessels)
        and third.disc == expected_segmentation.disc
    )


def test_segment_agrees_with_the_irop_unet(shared):
    example_directory = shared / "data/irop-examples"
    for name in ("normal", "preplus", "plus"):
        segmentation = ropml.segment(example_directory / f"photos/{name}.bmp")
        reference = read_mask(example_directory / f"vessels-unet/{name}.png") > 0.5
        assert segmentation.problem is None and segmentation.disc is not None
        assert compute_centreline_f1(segmentation.vessels > 0.5, reference) > 0.7


def test_segment_finds_no_disc_in_a_peripheral_view(shared):
    segmentation = ropml.segment(shared / "data/hvdropdb/HVDROPDB-BV/RetCam_Vessels_images/10.png")
    assert (segmentation.problem, segmentation.disc, segmentation.disc_diameter) == (
        None,
        None,
        None,
    )


def test_segment_rejects_missing_and_corrupt_weights(retina, tmp_path):
    weights = tmp_path / "mine.keras"
    with pytest.raises(ropml.InputError, match="no such file"):
        ropml.segment(retina.photo, weights)
    weights.write_bytes(BUNDLED_WEIGHTS.read_bytes()[:1000])
    with pytest.raises(ropml.InputError, match="can't be read as segmenter weights"):
        ropml.segment(retina.photo, weights)


def test_load_segmenter_caches_until_the_weights_are_modified(tmp_path):
    weights_path = shutil.copy(BUNDLED_WEIGHTS, tmp_path)
    segmenter = load_segmenter(weights_path)
    assert load_segmenter(weights_path) is segmenter
    os.utime(weights_path, ns=(0, 0))
    assert load_segmenter(weights_path) is not segmenter


def test_segmentation_has_small_weights_and_imports_keras_lazily():
    assert BUNDLED_WEIGHTS.stat().st_size <= 3_000_000
    script = "import sys, ropml.segmentation; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_draw_overlay_changes_only_vessel_pixels(retina):
    changed = (draw_overlay(retina.photo, retina.vessels, None, None) != retina.photo).any(axis=2)
    assert np.array_equal(changed, retina.vessels > 0.5)


def test_segment_command_deduplicates_names_and_writes_no_mask_on_failure(retina, tmp_path):
    photos = [tmp_path / name for name in ("a/exam.1.png", "b/EXAM.1.png", "exam.2.png", "bad.png")]
    for path, photo in zip(
        photos, (retina.photo, retina.photo[::-1], retina.photo * 0), strict=False
    ):
        write_png(path, photo)
    photos[3].write_text("not an image")
    output_directory = tmp_path / "out"
    result = CliRunner().invoke(command, [*map(str, photos), "--out", str(output_directory)])
    assert isinstance(result.exception, ropml.InputError) and "bad.png" in str(result.exception)
    table = pd.read_csv(output_directory / "segmentation.csv")
    assert table.problem.fillna("").tolist() == ["", "", "no retina", "unreadable"]
    assert table.disc_y[:2].tolist() == pytest.approx([retina.disc[1], 479 - retina.disc[1]], abs=5)
    assert sorted(path.name for path in output_directory.glob("masks/*")) == [
        "EXAM.1-2.png",
        "exam.1.png",
    ]
    assert (
        compute_dice(
            read_mask(output_directory / table["mask"][1]) > 0.5, retina.vessels[::-1] > 0.5
        )
        > 0.8
    )
    assert read_photo(output_directory / table.overlay[0]).shape == retina.photo.shape


def test_segment_batch_matches_one_photograph_at_a_time():
    first, second = (draw_retina(0.5, 0.5, seed).photo for seed in (1, 2))
    photos = [first, np.zeros_like(first), np.rot90(first).copy(), second]  # two heights, one blank
    segmenter = Segmenter(use_keras=True)
    for network in segmenter._networks:  # trace without XLA, then batch as if with it
        network.make_predict_function()
        network.jit_compile = True
    for photo, actual in zip(photos, segmenter.segment_batch(photos), strict=True):
        expected = segmenter.segment_in_working_frame(photo)
        assert actual.problem == expected.problem
        assert actual.disc == pytest.approx(expected.disc, abs=0.1)
        assert abs(actual.vessels - expected.vessels).mean() < 1e-5
