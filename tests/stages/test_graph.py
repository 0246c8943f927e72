import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ropml import InputError
from ropml.commands.checkout import render_generated_files
from ropml.commands.projects import PIPELINE_NAMES, load_project
from ropml.stages.graph import check_section_names, render_dvc_yaml
from ropml.study.settings import read_params


def test_render_dvc_yaml_makes_a_stage_depend_on_its_own_code():
    stages = YAML().load(render_dvc_yaml(synthetic=True, in_checkout=True))["stages"]

    def list_dependent_stages(path):
        paths = {path, *(parent.as_posix() for parent in Path(path).parents)}
        return [name for name, stage in stages.items() if paths & set(stage["deps"])]

    assert list_dependent_stages("ropml/views/pages.py") == ["report"]
    assert list_dependent_stages("ropml/classifier/training.py") == ["tune", "train"]
    # The report reads the settings' classes, and the logged model has an input example.
    assert list_dependent_stages("ropml/synthetic") == ["draw", "report", "track"]


def test_render_dvc_yaml_puts_every_model_after_the_data_checks():
    stages = YAML().load(render_dvc_yaml(synthetic=False, in_checkout=False))["stages"]
    names = list(stages)
    assert "data/usable.parquet" in stages["validate"]["outs"]
    for name in names[names.index("validate") + 1 :]:
        assert "data/usable.parquet" in stages[name]["deps"]


@pytest.mark.parametrize("pipeline_name", PIPELINE_NAMES)
def test_check_section_names_accepts_only_generated_sections(pipeline_name, tmp_path, monkeypatch):
    prefix = "" if pipeline_name == "study" else f"pipelines/{pipeline_name}/"
    text = render_generated_files()[f"{prefix}params.yaml"]
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text(text, encoding="utf-8")
    check_section_names(pipeline_name)
    section_name = list(read_params())[-1]
    Path("params.yaml").write_text(f"{text}{section_name.title()}s: {{}}", encoding="utf-8")
    with pytest.raises(InputError, match=f"unknown section .* Did you mean '{section_name}'"):
        check_section_names(pipeline_name)
    # Some stage must depend on the whole file, or `dvc repro` would run none and see no error.
    stages = YAML().load(load_project(pipeline_name).render_dvc_yaml())["stages"]
    assert [{"params.yaml": None}] in [stage.get("params") for stage in stages.values()]


def test_check_section_names_accepts_a_user_stages_section(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("figure: {dpi: 300}")
    Path("dvc.yaml").write_text("stages: {figure: {cmd: Rscript a.R, params: [figure.dpi]}}")
    check_section_names("study")
    Path("dvc.yaml").unlink()
    with pytest.raises(InputError, match="unknown section 'figure'"):
        check_section_names("study")


def test_stage_rejects_an_unknown_section(tmp_path):
    (tmp_path / "params.yaml").write_text("rank: {}\nclasifier: {epochs: 1}")
    command = [sys.executable, "-m", "ropml.stages", "rank"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "unknown section 'clasifier'. Did you mean 'classifier'?" in result.stderr
