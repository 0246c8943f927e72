import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ropml
from ropml.images import read_photo
from ropml.inference.distribution import MIN_LIMIT, DistributionCheck
from ropml.segmentation import find_frame
from ropml.segmentation.camera_descriptor import compute_field_width, describe_camera
from ropml.synthetic import draw_retina

PATTERNS = {
    "RetCam": "hvdropdb/HVDROPDB-BV/RetCam_Vessels_images/*",
    "Neo": "hvdropdb/HVDROPDB-BV/Neo_Vessels_images/*",
    "adult": "fives/images/*",
}


def describe_photo(photo):
    frame = find_frame(photo)
    return describe_camera(frame.to_working(photo), frame.retina_mask)


def fit_check(descriptors, diameters=np.nan, patients=None):
    count = len(descriptors)
    patients = range(count) if patients is None else patients
    return DistributionCheck.fit(np.array(descriptors), np.broadcast_to(diameters, count), patients)


@pytest.fixture(scope="module")
def descriptor():
    return describe_photo(draw_retina(0.5, 0.5, 0).photo)


@pytest.fixture(scope="module")
def descriptors(shared):
    photos = {
        name: map(read_photo, sorted((shared / "data").glob(pattern))[-12:])
        for name, pattern in PATTERNS.items()
    }
    photos["synthetic"] = (draw_retina(seed / 12, 0.5, seed).photo for seed in range(12))
    return {name: list(map(describe_photo, group)) for name, group in photos.items()}


@pytest.mark.parametrize("trained_source", ["RetCam", "Neo", "adult", "synthetic"])
def test_check_flags_every_other_source_even_without_discs(descriptors, trained_source):
    check = fit_check(descriptors[trained_source][:9])
    for source, group in descriptors.items():
        flags = [check.compute_distance(row, None) > 1 for row in group[9:]]
        assert flags == [source != trained_source] * 3, source


def test_check_accepts_severe_disease_and_resaved_photographs(descriptors, shared):
    check = fit_check(descriptors["RetCam"])
    photo = read_photo(shared / "data/hvdropdb/HVDROPDB-BV/RetCam_Vessels_images/16.png")
    for copy in (
        read_photo(shared / "data/irop-examples/photos/plus.bmp"),
        ropml.edit_vessels(photo, 2, 4),
        cv2.imdecode(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 50])[1], 1),
        cv2.GaussianBlur(photo, (0, 0), 1),
        cv2.warpAffine(photo, cv2.getRotationMatrix2D((320, 240), 40, 1), (640, 480)),
    ):
        assert check.compute_distance(describe_photo(copy), None) <= 1


def test_describe_camera_is_invariant_to_mirroring_and_quarter_turns(descriptor):
    photo = draw_retina(0.5, 0.5, 0).photo
    check = fit_check([descriptor] * 2)
    for copy in (cv2.flip(photo, 1), cv2.rotate(photo, cv2.ROTATE_90_CLOCKWISE)):
        assert check.compute_distance(describe_photo(copy), None) < 0.15


def test_describe_camera_is_finite_for_a_blank_photograph_beside_a_mask():
    assert np.isfinite(describe_photo(np.full((480, 640, 3), 128, np.uint8))).all()


@given(angle=st.floats(0, 180))
def test_compute_field_width_is_the_distance_between_truncating_edges(angle):
    y, x = np.indices((640, 640)) - 319.5
    offsets = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    mask = (np.hypot(x, y) < 320) & (np.abs(offsets) < 240)
    assert compute_field_width(mask) == pytest.approx(0.75, abs=0.01)


def test_check_detects_a_narrower_lens_by_the_disc(descriptor):
    check = fit_check([descriptor] * 4, [48, 52, np.nan, np.nan])
    flags = [check.compute_distance(descriptor, size) > 1 for size in (None, 45, 56, 85)]
    assert flags == [False, False, False, True]


def test_fit_leaves_out_whole_patients(descriptor):
    diameters = np.repeat(20 * 2.0 ** np.arange(6), 3)  # each patient's photographs are identical
    by_photo = fit_check([descriptor] * 18, diameters)
    by_patient = fit_check([descriptor] * 18, diameters, np.repeat(list("fedcba"), 3))
    assert by_photo.limit == MIN_LIMIT
    assert by_patient.compute_distance(descriptor, 20 * 2**5.9) < 1 < by_patient.limit / MIN_LIMIT


def test_fit_is_not_loosened_by_one_stray_photograph(descriptor):
    assert fit_check([descriptor] * 10, [50] * 9 + [200]).limit == MIN_LIMIT


def test_fit_flags_at_most_2_percent_of_new_patients_of_a_variable_camera(descriptor):
    rng, flags = np.random.default_rng(0), []
    for _ in range(40):
        rows = descriptor + rng.normal(0, 0.6, (60, len(descriptor))) * (
            np.arange(len(descriptor)) < 40
        )
        check = fit_check(rows[:30])
        assert check.limit > MIN_LIMIT
        flags += [check.compute_distance(row, None) > 1 for row in rows[30:]]
    assert np.mean(flags) <= 0.02


def test_saved_check_gives_the_same_distances_and_names_no_patient(descriptor, tmp_path):
    check = fit_check([descriptor] * 3, [50, np.nan, 60], ["SECRET-b", "SECRET-a", "SECRET-b"])
    check.save(path := tmp_path / "distribution.json")
    assert "SECRET" not in path.read_text()
    loaded = DistributionCheck.load(path)
    assert loaded.compute_distance(descriptor, 70) == check.compute_distance(descriptor, 70) > 0
    content = json.loads(path.read_text())
    for change, message in (({"format": 2}, "newer ropml"), ({"patients": []}, "damaged")):
        path.write_text(json.dumps(content | change))
        with pytest.raises(ropml.InputError, match=message):
            DistributionCheck.load(path)
