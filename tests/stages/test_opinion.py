"""The opinion stage, on a feature table in which some images have no optic disc."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ropml.errors import InputError
from ropml.inference.second_opinion import SecondOpinionModel
from ropml.measures import DEFAULT_CONCEPTS, STUDY_CATALOGUE
from ropml.stages import opinion
from ropml.study import paths
from ropml.study.feature_table import select_measures
from ropml.study.protocol import get_final_split
from ropml.study.tables import read_tables, write_tables

DISC_MEASURES = [name for name, measure in STUDY_CATALOGUE.items() if measure.needs_disc]


@pytest.fixture
def usable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    indices = np.arange(40)
    table = pd.DataFrame(
        {
            "id": [f"image{index}" for index in indices],
            "patient": [f"patient{index}" for index in indices],
            "label": pd.Categorical.from_codes(indices % 2, ["normal", "plus"], ordered=True),
            "split": np.where(indices < 30, "train", "test"),
        }
    )
    values = 1 + (indices % 2)[:, None] + np.random.default_rng(0).random((40, 163)) / 2
    features = pd.DataFrame(values, columns=list(STUDY_CATALOGUE)).assign(id=table["id"])
    features.loc[[0, 39], DISC_MEASURES] = np.nan
    write_tables(Path("data"), usable=table, features=features)
    write_tables(paths.RANKING, ranking=pd.DataFrame({"feature": ["ic_max", "ddc_max"]}))
    return table


@pytest.mark.parametrize(
    ("params_text", "expected"),
    [
        ("concepts: {}", DEFAULT_CONCEPTS),
        ("concepts: {names: ranking}", ["ic_max"]),
        ("concepts: {names: [major_width, apd_mean, cti_mean]}", ["major_width", "cti_mean"]),
        ("concepts: {names: [major_width_dd, apd_mean]}", ["apd_mean"]),
    ],
)
def test_infer_directions_prefers_major_measures_that_need_no_disc(usable, params_text, expected):
    paths.PARAMS.write_text(params_text)
    features = select_measures(usable["id"], pd.read_parquet(paths.FEATURES))
    assert opinion._infer_directions(get_final_split(usable), features) == dict.fromkeys(
        expected, 1
    )


def test_run_omits_images_that_lack_a_listed_measure(usable):
    paths.PARAMS.write_text("opinion: {directions: {major_width_dd: 1}}")
    opinion.run()
    opinions = read_tables(paths.OPINION)["opinions"]
    assert opinions["id"].tolist() == usable["id"][30:39].tolist()
    assert (opinions["predicted"] == opinions["label"]).all()
    assert opinions["rule"].str.contains("major vessel width, in disc diameters").all()
    model = SecondOpinionModel(Path())
    assert model.training_patients == dict(usable[["id", "patient"]][:30].to_numpy())
    assert model.predict_opinion({"major_width": 1.0}, None) is None


def test_run_names_a_measure_that_no_image_has(usable):
    pd.read_parquet(paths.FEATURES).assign(major_width_dd=np.nan).to_parquet(paths.FEATURES)
    paths.PARAMS.write_text("opinion: {directions: {major_width_dd: 1}}")
    with pytest.raises(InputError, match=r"no test image graded normal .* major_width_dd"):
        opinion.run()
