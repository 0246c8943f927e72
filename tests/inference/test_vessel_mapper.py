"""Mirror equivariance, and the equality of a study's inputs and prediction's."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropml.classifier.inputs import InputSpec
from ropml.cohort.store import get_image_path
from ropml.deidentification import deidentify_photo
from ropml.images import read_photo, write_png
from ropml.images.mirroring import mirror_image, needs_mirroring
from ropml.inference.measurement import measure_features
from ropml.inference.network_inputs import prepare_input
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.vessel_maps import VesselMap
from ropml.inference.view_policy import ViewPolicy
from ropml.segmentation import Frame, load_segmenter
from ropml.segmentation.mirroring import mirror_frame
from ropml.study import paths
from ropml.study.datasets import read_inputs
from ropml.synthetic import draw_retina

POLICY = ViewPolicy(False, False, mirror_equivariant=True)


@pytest.fixture(scope="module")
def photos():
    """A photograph whose field is not a whole number of working pixels, and its mirror image."""
    photo = cv2.resize(draw_retina(0.6, 0.6, seed=0).photo, (701, 526))
    return photo, mirror_image(photo)


@pytest.fixture(scope="module")
def vessel_maps(photos):
    mapper = VesselMapper(load_segmenter(), POLICY)
    return [mapper.map_photos([(photo, None)])[0] for photo in photos]


@pytest.fixture(scope="module")
def features(vessel_maps):
    return [measure_features(vessel_map).features for vessel_map in vessel_maps]


@given(st.integers(0, 1000), st.integers(20, 23))
def test_needs_mirroring_selects_one_of_each_pair(seed, width):
    photo = np.random.default_rng(seed).integers(256, size=(16, width, 3), dtype=np.uint8)
    assert needs_mirroring(photo) != needs_mirroring(mirror_image(photo))


def test_deidentify_photo_removes_a_mirrored_photos_mirrored_surround(shared):
    photo = read_photo(shared / "data/hvdropdb/HVDROPDB-OD/Retcam_OpticDisc_images/11.png")
    original, mirrored = (
        deidentify_photo(item, mirror_equivariant=True) for item in (photo, mirror_image(photo))
    )
    assert (original.pixels != photo).any()
    np.testing.assert_array_equal(mirrored.pixels, original.pixels[:, ::-1])


def test_mirror_frame_mirrors_the_retina_mask_and_positions():
    frame = Frame((480, 640), 30, -50, 580, 580, (45, 0, 600, 480), True, None, ((0.6, 0.8, -560),))
    mirrored = mirror_frame(frame)
    assert (mirrored.retina_mask != frame.retina_mask[:, ::-1]).sum() < 10  # rounding at the edge
    x, y = frame.point_to_photo((100, 200))
    assert mirrored.point_to_photo((639 - 100, 200)) == pytest.approx((639 - x, y))


def test_map_photos_gives_a_mirrored_photo_the_mirrored_map(photos, vessel_maps):
    original, mirrored = vessel_maps
    assert original.is_mirrored != mirrored.is_mirrored
    np.testing.assert_array_equal(mirrored.pixels, original.pixels[:, ::-1])
    assert mirrored.disc == pytest.approx((639 - original.disc[0], original.disc[1]))
    for photo, vessel_map in zip(photos, vessel_maps, strict=True):
        stored_map = VesselMap.from_row(vessel_map.pixels, vessel_map.to_row())
        attached = stored_map.attach_photo(photo, stored_map.find_frame(photo))
        assert attached.frame == vessel_map.frame
        np.testing.assert_array_equal(attached.photo, vessel_map.photo)


def test_map_edit_gives_the_same_map_and_measures_without_checks(photos, vessel_maps, features):
    mapper = VesselMapper(load_segmenter(), ViewPolicy(False, True, mirror_equivariant=True))
    for photo, expected, expected_features in zip(photos, vessel_maps, features, strict=True):
        actual = mapper.map_edit(photo)
        np.testing.assert_array_equal(actual.pixels, expected.pixels)
        assert measure_features(actual).features == expected_features


def test_map_edit_keeps_the_vessels_of_an_edit_that_fails_a_check(photos, vessel_maps):
    mapper, blue_photo = VesselMapper(load_segmenter(), POLICY), photos[0][..., [0, 1, 0]].copy()
    blue_photo[..., 0] //= 2
    assert mapper.map_photos([(blue_photo, None)])[0].problem == "no retina"
    actual = mapper.map_edit(blue_photo)
    assert not actual.problem
    assert np.corrcoef(actual.pixels.ravel(), vessel_maps[0].pixels.ravel())[0, 1] > 0.8


def test_map_photos_keeps_a_users_mask_in_the_photos_orientation():
    retina = draw_retina(0.6, 0.6, seed=0)
    pairs = [(retina.photo, retina.vessels), (retina.photo[:, ::-1], retina.vessels[:, ::-1])]
    expected = VesselMapper(None, ViewPolicy(False, False)).map_photos(pairs)
    for actual, plain in zip(VesselMapper(None, POLICY).map_photos(pairs), expected, strict=True):
        assert np.corrcoef(actual.pixels.ravel(), plain.pixels.ravel())[0, 1] > 0.8


def test_measure_features_of_a_mirrored_photo_swaps_only_the_quadrants(features):
    original, mirrored = features
    for name in ("major_width", "major_tortuosity", "cti_median", "ddc_mean"):
        assert mirrored[name] == pytest.approx(original[name], rel=1e-12)
    assert mirrored["major_width_upper_right"] == original["major_width_upper_left"]
    assert mirrored["major_width_upper_right"] != original["major_width_upper_right"]


@pytest.mark.parametrize("kind", ["vessels", "colour", "fused"])
def test_read_inputs_equals_prepare_input(kind, photos, vessel_maps, features, tmp_path):
    ids, spec = ["original", "mirrored"], InputSpec(kind, 112)
    for image_id, photo, vessel_map in zip(ids, photos, vessel_maps, strict=True):
        write_png(get_image_path(tmp_path / paths.SOURCE, "photos", image_id), photo)
        write_png(tmp_path / paths.MAPS / f"{image_id}.png", vessel_map.pixels)
    rows = [vessel_map.to_row() for vessel_map in vessel_maps]
    pd.DataFrame(rows).assign(id=ids).to_parquet(tmp_path / paths.SEGMENTATION)
    pd.DataFrame(features).assign(id=ids).to_parquet(tmp_path / paths.FEATURES)
    expected = [prepare_input(spec, vessel_map) for vessel_map in vessel_maps]
    np.testing.assert_array_equal(read_inputs(spec, ids[::-1], tmp_path), expected[::-1])
    np.testing.assert_allclose(expected[1], expected[0][:, ::-1].astype(int), atol=1)
