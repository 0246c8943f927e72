import numpy as np
import pytest

from ropml.classifier.inputs import FUSED_MEASURES, InputSpec, augment_image


def test_augment_image_gives_all_eight_rotations_and_flips():
    image = np.arange(4).reshape(2, 2)
    expected = {
        np.rot90(x, rotations).tobytes() for x in (image, image.T) for rotations in range(4)
    }
    assert {augment_image(image, index).tobytes() for index in range(8)} == expected


def test_prepare_keeps_the_rgb_order_and_appends_the_map_and_the_measures():
    photo = np.full((640, 640, 3), (200, 100, 50), np.uint8)
    vessel_map = np.full((640, 640), 7, np.uint8)
    # The geometric midpoint of 2..20 px, then values below and above their ranges.
    measures = {"major_width": 6.35, "major_tortuosity": 0, "apd_mean": 99, "cti_median": 1}
    spec = InputSpec("fused", 64)
    fused = spec.prepare(vessel_map, photo, measures | {"curvature_median": 0.15})
    assert (fused.shape, fused.dtype) == (spec.shape, np.uint8)
    assert (fused == [200, 100, 50, 7, 128, 0, 255, 255, 0]).all()
    assert (InputSpec("colour", 64).prepare(vessel_map, photo) == fused[..., :3]).all()
    assert (InputSpec("vessels", 64).prepare(vessel_map) == fused[..., 3]).all()


@pytest.mark.parametrize("encoding", FUSED_MEASURES.values())
def test_encode_value_replaces_an_undefined_value_with_the_default(encoding):
    expected = encoding.encode_value(encoding.default)
    assert 0 < encoding.encode_value(None) == encoding.encode_value(np.nan) == expected < 128
