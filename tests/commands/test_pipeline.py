"""`ropml run`'s use of DVC, on pipelines of shell commands, which need no training."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

from ropml import InputError
from ropml.commands import cli
from ropml.commands.dvc_repository import add_to_dvc, lock_study
from ropml.commands.pipeline import pull_outputs, reproduce_pipeline
from ropml.commands.projects import load_project
from ropml.commands.staleness import check_model_is_current
from ropml.commands.upgrade import write_pipeline
from ropml.errors import CheckFailed
from ropml.runtime.exit_status import exit_on_error
from ropml.study.staleness import find_stale_reason

TOY_STAGES = {
    "cohort": {
        "cmd": "sort data/source/grades.csv > data/usable.parquet",
        "deps": ["data/source"],
        "outs": ["data/usable.parquet"],
    },
    "train": {
        "cmd": "cp data/usable.parquet model/classifier.json",
        "deps": ["data/usable.parquet"],
        "params": ["classifier.seed"],
        "outs": ["model/classifier.json"],
    },
    "report": {"cmd": "touch report", "params": ["evaluate"], "outs": ["report"]},
}


@pytest.fixture
def toy_study(tmp_path, monkeypatch):
    """An empty git and DVC repository, as the working directory."""
    study = tmp_path / "toy study"
    for name in ("data/source", "model"):
        (study / name).mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet"], cwd=study, check=True)
    Repo.init(str(study)).close()
    monkeypatch.chdir(study)
    for name in ("PATH", "SHELL"):  # so that they are restored after reproduce_pipeline sets them
        monkeypatch.setenv(name, os.environ.get(name, "/bin/sh"))
    return study


@pytest.fixture
def trained_toy_study(toy_study):
    write_stages(TOY_STAGES)
    Path("params.yaml").write_text("classifier: {seed: 0}\nevaluate: {by: []}")
    import_grades(toy_study, "normal\nplus\n")
    reproduce_pipeline()
    return toy_study


def write_stages(stages):
    YAML().dump({"stages": stages}, Path("dvc.yaml"))


def import_grades(study, text):
    (study / "data/source/grades.csv").write_text(text)
    add_to_dvc(study, Path("data/source"))


def read_files(directory):
    """Map each file to its content, except DVC's own lock files and databases."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if ".dvc/tmp" not in path.as_posix()}


def test_reproduce_pipeline_needs_no_login_shell_and_no_python_on_the_path(toy_study, monkeypatch):
    bin_directory = toy_study.parent / "it's bin"
    bin_directory.mkdir()
    (bin_directory / "python3").symlink_to(sys.executable)
    (bin_directory / "git").symlink_to(shutil.which("git"))
    monkeypatch.setattr(sys, "executable", str(bin_directory / "python3"))
    monkeypatch.setenv("PATH", str(bin_directory))
    monkeypatch.setenv("SHELL", "/usr/sbin/nologin")
    write_stages({"a": {"cmd": "python -c 'import sys; print(sys.executable)' > out"}})
    reproduce_pipeline()
    assert Path("out").read_text().strip() == str(bin_directory / "python3")


@pytest.mark.parametrize(
    ("command", "expected_status", "expected_message"),
    [
        ("python -m no_such_module", 3, "A stage crashed"),  # Python exits with 1
        ("no-such-program", 3, "exited with 127"),
        ("kill -TERM $$", 3, "A stage crashed"),
        ("kill -KILL $$", 2, "lack of memory"),
        ("exit 4", 1, ""),
        ("exit 2", 2, ""),
    ],
)
def test_reproduce_pipeline_maps_a_stage_status(
    toy_study, capsys, command, expected_status, expected_message
):
    write_stages({"a": {"cmd": command}})
    with pytest.raises(SystemExit) as raised, exit_on_error():
        reproduce_pipeline()
    stderr = capsys.readouterr().err
    assert raised.value.code == expected_status
    assert expected_message in stderr
    assert ("memory" in stderr) == ("KILL" in command)


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [(CheckFailed(), 1), (InputError(), 2), (KeyError(), 3), (EOFError(), 3), (click.Abort(), 130)],
)
def test_cli_exits_with_1_only_for_a_failed_check(error, expected_status, monkeypatch, capsys):
    def raise_error(**options):
        raise error

    monkeypatch.setattr(cli.get_command(None, "gate"), "callback", raise_error)
    with pytest.raises(SystemExit) as raised, exit_on_error():
        cli(["gate"])
    assert raised.value.code == expected_status
    assert ("Traceback" in capsys.readouterr().err) == (expected_status == 3)


def test_lock_study_rejects_import_during_bare_dvc_repro(trained_toy_study):
    # As in tuning, the running stage does not depend on data/source.
    write_stages({"tune": {"cmd": "echo started >&2; read line", "deps": ["data/usable.parquet"]}})
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "dvc", "repro", "tune"], **pipes) as repro:
        assert any("started" in line for line in repro.stderr)
        files_before = read_files(trained_toy_study)
        with pytest.raises(InputError, match="nothing was changed"):
            cli(["import", "--images", str(trained_toy_study.parent)])
        assert read_files(trained_toy_study) == files_before
        repro.communicate("done\n")
    assert repro.returncode == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [("dvc.lock", "<<<<<<< HEAD\n"), ("dvc.yaml", "stages: " + "[" * 600 + "]" * 600)],
    ids=["merge conflict", "deeply nested"],
)
def test_lock_study_rejects_an_invalid_pipeline_before_any_change(trained_toy_study, name, content):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=name), lock_study(trained_toy_study):
        pytest.fail("the lock was granted")
    assert Path(name).read_text() == content


def test_lock_study_excludes_dvc_and_is_released(trained_toy_study):
    command = [sys.executable, "-m", "dvc", "repro", "--force"]
    with lock_study(trained_toy_study):
        files_before = read_files(trained_toy_study)
        assert "is busy" in subprocess.run(command, capture_output=True, text=True).stderr
        assert read_files(trained_toy_study) == files_before
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_find_stale_reason_follows_an_interrupted_run(trained_toy_study):
    study = trained_toy_study
    assert find_stale_reason(study) is None
    import_grades(study, "plus\nplus\n")
    assert find_stale_reason(study) == "data/source changed after the stage cohort last ran"
    with Repo() as repository:
        repository.reproduce("cohort")
    assert find_stale_reason(study) == "data/usable.parquet changed after the stage train last ran"
    with pytest.raises(InputError, match=r"out of date.*--allow-stale"):
        check_model_is_current(study)
    reproduce_pipeline()
    assert find_stale_reason(study) is None


def test_find_stale_reason_reads_only_the_models_settings(trained_toy_study, capsys):
    Path("params.yaml").write_text("classifier: {seed: 0}\nevaluate: {by: [camera]}")
    assert find_stale_reason(trained_toy_study) is None
    Path("params.yaml").write_text("classifier: {seed: 1}\nevaluate: {by: []}")
    check_model_is_current(trained_toy_study, allow_stale=True)
    assert "`classifier.seed` in params.yaml changed" in capsys.readouterr().err


def test_find_stale_reason_compares_the_model_with_the_lock(trained_toy_study):
    Path("model/classifier.json").write_text("the model before `git pull`")
    assert "not the file that dvc.lock records" in find_stale_reason(trained_toy_study)
    Path("dvc.lock").write_text("")
    assert "incomplete" in find_stale_reason(trained_toy_study)
    Path("dvc.lock").unlink()  # as when only the model is copied
    assert find_stale_reason(trained_toy_study) is None


def test_pull_outputs_keeps_inputs_that_dvc_has_no_copy_of(trained_toy_study):
    with pytest.raises(InputError, match="dvc remote add"):
        pull_outputs()
    with Repo() as repository, repository.config.edit() as config:
        config["remote"]["shared"] = {"url": str(trained_toy_study.parent / "remote")}
        config["core"]["remote"] = "shared"
    Path("data/source/grades.csv").write_text("not yet added")
    with pytest.raises(InputError, match="unsaved"):
        pull_outputs()
    assert Path("data/source/grades.csv").read_text() == "not yet added"


def test_write_pipeline_keeps_user_stages_and_drops_obsolete_ones(toy_study):
    user_stage = {"cmd": "Rscript figure.R", "deps": ["report"], "outs": ["figure.pdf"]}
    write_stages({"obsolete": {"cmd": "python -m ropml.stages obsolete"}, "figure": user_stage})
    write_pipeline(toy_study, load_project("tabular"))
    stages = YAML().load(Path("dvc.yaml"))["stages"]
    assert list(stages) == ["table", "compare", "report", "track", "figure"]
    assert stages["figure"] == user_stage
