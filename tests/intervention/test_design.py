import numpy as np
import pandas as pd
import pytest

from ropml.intervention.design import order_photos
from ropml.intervention.nuisances import NUISANCES, RetinaPhoto, measure_nuisances
from ropml.synthetic import draw_retina


def test_order_photos_balances_labels_and_takes_distinct_patients_first():
    patients = pd.Series(np.arange(30).repeat(3))
    labels = pd.Series(np.where(patients < 5, "plus", "normal"))
    order = order_photos(patients, labels, seed=0)
    assert sorted(order) == list(range(90))
    assert patients[order[:10]].nunique() == 10
    assert (labels[order[:10]] == "plus").sum() == 5


def test_each_nuisance_moves_its_own_measure():
    pixels = draw_retina(0.5, 0.5, seed=0).photo
    photo = RetinaPhoto(pixels, pixels[..., 0] > 40, spacing=1.0)
    before = pd.Series(measure_nuisances(photo))

    def measure_change(name, amount):
        edited = RetinaPhoto(NUISANCES[name].apply(photo, amount), photo.retina_mask, 1.0)
        return pd.Series(measure_nuisances(edited)) - before

    for name, expected in {"exposure": [-0.3, 0], "colour": [0, -0.3]}.items():
        changes = measure_change(name, -0.3)[["exposure", "colour"]]
        assert changes.tolist() == pytest.approx(expected, abs=0.01)
    assert measure_change("blur", 1)["blur"] < 0 < measure_change("compression", 40)["compression"]
    changes = measure_change("surround", 24)
    assert (changes["surround"] + before["surround"], changes["exposure"]) == pytest.approx((24, 0))
