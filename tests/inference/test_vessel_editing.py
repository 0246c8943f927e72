import cv2
import numpy as np
import pytest

import ropml
from ropml.inference.vessel_editing import edit_vessels
from ropml.synthetic import draw_retina


def measure_signs(photo):
    return ropml.measure_photo(photo)[["major_width", "major_tortuosity"]].to_numpy()


@pytest.mark.parametrize("rotation_count", [0, 1])  # the tracer works in a pose of its own
def test_edit_vessels_moves_the_measure_of_each_sign_alone(rotation_count):
    photo = np.rot90(draw_retina(0.3, 0.5, seed=3).photo, rotation_count).copy()
    sham, widened, bent = (
        measure_signs(edit_vessels(photo, *factors)) / measure_signs(photo)
        for factors in ((1, 1), (1.4, 1), (1, 2))
    )
    assert sham == pytest.approx([1, 1], abs=0.1)
    assert widened[0] > 1.2 and widened[1] == pytest.approx(1, abs=0.15)
    assert bent[1] > 1.5 and bent[0] == pytest.approx(1, abs=0.05)


def test_edit_vessels_rejects_a_photograph_without_a_retina():
    with pytest.raises(ropml.InputError, match="cannot be edited"):
        edit_vessels(np.zeros((480, 640, 3), np.uint8))


def test_edit_vessels_widens_the_vessels_of_a_resized_photograph():
    photo = cv2.resize(draw_retina(0.3, 0.5, seed=3).photo, (640, 640))
    widened = measure_signs(edit_vessels(photo, width_factor=1.4)) / measure_signs(photo)
    assert widened[0] > 1.15 and widened[1] == pytest.approx(1, abs=0.15)
