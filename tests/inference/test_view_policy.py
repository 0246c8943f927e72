"""Cameras whose rectangular field shows no rim."""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import ropml
from ropml.cohort import CohortSource, import_cohort
from ropml.commands import synthesize
from ropml.commands.measure import command
from ropml.images import write_png
from ropml.inference.view_policy import ViewPolicy, read_view_policy
from ropml.stages.params import render_params_yaml
from ropml.stages.segment import SegmentSettings
from ropml.study import paths
from ropml.study.tables import write_json
from ropml.synthetic import draw_retina


def draw_photo(seed, is_rimless=True):
    photo = draw_retina(0.5, 0.5, seed).photo
    return photo[75:405, 100:540] if is_rimless else photo


def test_rimless_photograph_is_measured_only_when_declared(tmp_path):
    write_png(path := tmp_path / "photo.png", draw_photo(0))
    assert ropml.segment(path).problem == "cropped field"
    assert ropml.segment(path, rectangular_field=True).problem is None
    arguments = [str(path), "--out", str(tmp_path / "measures.csv")]
    assert "--rectangular-field" in CliRunner().invoke(command, arguments).output
    assert (
        "Measured 1 of 1" in CliRunner().invoke(command, [*arguments, "--rectangular-field"]).output
    )


@pytest.mark.parametrize(("rimless_count", "expected"), [(1, False), (3, True)])
def test_read_view_policy_inspects_a_released_studys_cohort(
    rimless_count, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sheet = pd.DataFrame({"patient": list("abcd"), "label": ["normal", "plus"] * 2})
    sheet.assign(image=sheet.patient + ".png").to_csv("grades.csv", index=False)
    for index, patient in enumerate(sheet.patient):
        write_png(Path("photos", f"{patient}.png"), draw_photo(index, index < rimless_count))
    write_json(sidecar_path := paths.SEGMENTER / "segmenter.json", {"format": 1})
    assert read_view_policy(Path()) == ViewPolicy(False, require_posterior_pole=False)
    assert read_view_policy(Path(), rectangular_field=True).rectangular_field
    source = CohortSource(images=Path("photos"), labels=Path("grades.csv"))
    import_cohort(source, paths.SOURCE, paths.PRIVATE)
    assert read_view_policy(Path()) == ViewPolicy(expected, require_posterior_pole=False)
    views = {"rectangular_field": False, "require_posterior_pole": True}
    write_json(sidecar_path, {"format": 1, "views": views})
    assert read_view_policy(Path()) == ViewPolicy(**views)


def test_only_new_studies_require_the_posterior_pole():
    assert not SegmentSettings(weights="bundled").require_posterior_pole  # as stored by 0.1.0
    assert "require_posterior_pole: true" in render_params_yaml("quick", synthetic=False)


def test_rimless_photograph_is_edited_only_when_declared(tmp_path):
    write_png(path := tmp_path / "photos/photo.png", photo := draw_photo(0))
    assert (ropml.edit_vessels(path, 1.3, rectangular_field=True) != photo).any()
    arguments = ["--images", str(path.parent), "--out", str(tmp_path / "out")]
    assert "cropped field" in CliRunner().invoke(synthesize.command, arguments).output
    CliRunner().invoke(synthesize.command, [*arguments, "--rectangular-field"])
    assert len(pd.read_csv(tmp_path / "out/grades.csv")) == 3
