"""No command loses a file, and none leaves patient ids where `git add --all` stages them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ropml import InputError
from ropml.api.pseudonyms import find_pseudonym
from ropml.checks.gate import GateBaseline
from ropml.commands import cli, evaluate, gate, predict
from ropml.commands.outputs.accumulating import ResultDirectory
from ropml.commands.outputs.publishing import check_replaceable, publish_report
from ropml.files import read_csv, write_csv
from ropml.images import write_png
from ropml.synthetic import draw_retina
from ropml.views import external_validation
from ropml.views import gate as gate_views
from ropml.views.document import write_document

PIPELINE = """
stages:
  report:
    cmd: python -m ropml.stages report
    deps: [data/source]
    outs: [report]
    metrics:
      - results/metrics.json: {cache: false}
  custom:
    cmd: ropml predict photos --out custom
    outs: [custom]
"""


def run_ropml(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).output


def run_git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def add_predictions(output_directory, texts, model="a"):
    """Add a result for each (image, text). The text "blurred" is ungradable; None is unreadable."""

    def process_photo(path, output_paths):
        if (text := texts[str(path)]) is None:
            return {"problem": "unreadable", "error": "damaged"}
        write_text(output_paths["page"], text + model)
        if text != "blurred":
            write_text(output_paths["vessel_map"], text)
        return {"trained_on": "real", "p_plus": -1e-05, "text": text}

    def make_table(rows):
        columns = ["image", "trained_on", "problem", "p_plus", "text", *predict.FILE_TEMPLATES]
        return pd.DataFrame(rows, columns=columns).assign(model=model)

    results = ResultDirectory(
        Path(output_directory), "predictions.csv", ("image", "trained_on"), predict.FILE_TEMPLATES
    )
    results.check_conflicts(photos := list(map(Path, texts)))
    results.add_results(photos, process_photo, make_table, "")
    return read_csv(Path(output_directory, "predictions.csv"))


def publish_evaluation(output_directory, text):
    with publish_report(Path(output_directory), rb"ropml ") as staging_directory:
        write_text(staging_directory / "index.html", f"ropml {text}")
        write_text(staging_directory / "tables/predictions.csv", text)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study():
    """The working directory as a committed study, with a directory of the user's own."""
    run_git("init", "--quiet")
    for path, text in {"dvc.yaml": PIPELINE, ".dvc/config": "", "notes/readme.txt": ""}.items():
        write_text(path, text)
    run_git("add", "--all")
    run_git("-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "--message", "Start")


@pytest.fixture(scope="module")
def cohort_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    random = np.random.default_rng(0)
    for index in range(16):
        path = directory / ("normal", "plus")[index % 2] / f"SECRET{index}" / "a.png"
        write_png(path, random.integers(60, 200, (24, 32, 3), np.uint8))
    return directory


def test_add_results_keeps_earlier_rows_and_pages():
    add_predictions("out", {f"infant{index}/OD.png": str(index) for index in range(10)})
    earlier_table = Path("out/predictions.csv").read_bytes()
    table = add_predictions("out", {"other/od.png": "other"})
    assert len(table) == 11 and table["page"].iloc[-1] == "od-11.html"
    assert Path("out/OD.html").read_text() == "0a"
    assert Path("out/predictions.csv").read_bytes().startswith(earlier_table)
    assert pd.read_csv("out/predictions.csv")["p_plus"].tolist() == [-1e-05] * 11


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["a/OD.png", "b/OD.png", "od.jpg", "OD-2.png", "=1.png"]),
            st.sampled_from(["x", "y", "blurred"]),
            min_size=1,
        ),
        min_size=2,
        max_size=4,
    )
)
def test_add_results_keeps_every_row_paired_with_its_files(tmp_path_factory, runs):
    directory = tmp_path_factory.mktemp("out")
    for texts in runs:
        table = add_predictions(directory, texts)
    expected = {item for texts in runs for item in texts.items()}
    assert sorted(zip(table["image"], table["text"], strict=True)) == sorted(expected)
    for row in table.itertuples():
        assert (directory / row.page).read_text() == row.text + "a"
        vessel_map_path = directory / "vessels" / row.page.replace(".html", ".png")
        assert vessel_map_path.exists() == (row.text != "blurred") == bool(row.vessel_map)


def test_add_results_labels_the_rows_of_each_model(capsys):
    add_predictions("out", {"OD.png": "x"})
    table = add_predictions("out", {"OD.png": "x"}, model="b")
    assert table[["page", "model"]].to_numpy().tolist() == [["OD.html", "a"], ["OD-2.html", "b"]]
    assert "more than one model" in capsys.readouterr().out


def test_add_results_supersedes_an_unreadable_row():
    assert add_predictions("out", {"OD.png": None})["problem"].tolist() == ["unreadable"]
    assert add_predictions("out", {"OD.png": "x"})["problem"].tolist() == [""]


def test_add_results_extends_a_released_directory_with_user_edits():
    write_text("out/predictions.csv", "\ufeffimage,trained_on,page,note\nOD.png,real,OD.html,007\n")
    # The release dropped OS from its table, and the user has deleted OD.html.
    for path in ("out/OS.html", "out/vessels/OS.png", "out/mine.html"):
        write_text(path, "earlier")
    table = add_predictions("out", {"OD.png": "x", "OS.png": "blurred", "mine.png": "y"})
    assert table["page"].tolist() == ["OD.html", "OD-2.html", "OS-2.html", "mine-2.html"]
    assert table["note"].tolist() == ["007", "", "", ""]
    assert list(read_tree("out").values()).count(b"earlier") == 3


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("predictions.csv", "image,grade\na.png,plus\n"),
        ("predictions.csv", "image,trained_on\na.png,real,a note without a column\n"),
        ("vessels/drawn.png", "a mask"),
    ],
)
def test_add_results_rejects_a_directory_with_conflicting_user_files(path, text):
    write_text(Path("out", path), text)
    expected = read_tree(".")
    with pytest.raises(InputError, match="another --out"):
        add_predictions("out", {"OD.png": "x"})
    assert read_tree(".") == expected


def test_add_results_publishes_nothing_after_an_error():
    with pytest.raises(TypeError):
        add_predictions("out", {"OD.png": "x", "OS.png": 1})
    assert not list(Path().iterdir())


def test_add_results_serialises_concurrent_commands():
    Path("out").mkdir()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: add_predictions("out", {"OD.png": text}), "abcdefgh"))
    table = read_csv(Path("out/predictions.csv"))
    assert sorted(table["text"]) == list("abcdefgh") and table["page"].is_unique


def test_segment_does_not_modify_the_users_masks():
    write_png("cohort/photos/a.png", np.zeros((48, 64, 3), np.uint8))
    write_png("cohort/masks/a.png", np.eye(48, 64))
    expected = read_tree(".")
    with pytest.raises(InputError, match=r"did not write cohort/masks/a\.png"):
        run_ropml("segment", "cohort/photos", "--out", "cohort")
    assert read_tree(".") == expected


def test_segment_keeps_a_corrected_mask_and_its_row(study):
    write_png("a.png", draw_retina(0.5, 0.5, 1).photo)
    run_ropml("segment", "a.png", "--out", "notes")
    write_png("notes/masks/a.png", np.eye(480, 640))
    expected = Path("notes/masks/a.png").read_bytes()
    write_png("a.png", np.zeros((48, 64, 3), np.uint8))
    run_ropml("segment", "a.png", "--out", "notes")
    table = read_csv(Path("notes/segmentation.csv"))
    assert table["mask"].tolist() == ["masks/a.png", ""]
    assert table["overlay"].tolist() == ["overlays/a.png", "overlays/a-2.png"]
    assert Path("notes/masks/a.png").read_bytes() == expected
    assert run_git("status", "--porcelain") == "?? a.png\n"


@pytest.mark.parametrize("command", ["check", "features"])
def test_table_commands_keep_earlier_files_and_exclude_new_ones_from_git(
    command, study, cohort_directory, tmp_path_factory
):
    def write_table(name, variant):
        if command == "check":
            return run_ropml(
                "check", "--images", cohort_directory, "--seed", variant, "--out", name
            )
        mask_path = tmp_path_factory.getbasetemp() / "masks" / f"SECRET{variant}.png"
        write_png(mask_path, draw_retina(0.5, 0.5, variant).vessels)
        return run_ropml("features", mask_path, "--out", name)

    write_text("mine.csv", "image,patient,label\na.png,1,plus\n")
    with pytest.raises(InputError, match=r"mine\.csv exists"):
        write_table("mine.csv", 0)
    assert Path("mine.csv").read_text() == "image,patient,label\na.png,1,plus\n"
    write_table("table.csv", 0)
    expected = Path("table.csv").read_bytes()
    assert b"SECRET" in expected and "earlier" not in write_table("table.csv", 0)
    assert "table.previous-1.csv" in write_table("table.csv", 2)
    assert Path("table.previous-1.csv").read_bytes() == expected != Path("table.csv").read_bytes()
    assert run_git("status", "--porcelain") == "?? mine.csv\n"
    run_git("add", "--force", "table.csv")
    with pytest.raises(InputError, match="git rm --cached"):
        write_table("table.csv", 0)


@pytest.mark.parametrize("output_directory", [".", "notes", "new/nested", "custom"])
def test_outputs_in_a_study_are_not_staged_by_git(output_directory, study):
    names = ["SECRET [1]*.png", "#!SECRET\\ .png", ":SECRET\n.png", "患者.png"]
    add_predictions(output_directory, dict.fromkeys(names, "x"))
    for text in ("SECRET 1", "SECRET 2"):
        publish_evaluation(output_directory, text)
    write_text("notes/mine.html", "")
    run_git("add", "--all")
    assert run_git("diff", "--cached", "--name-only") == "notes/mine.html\n"


@pytest.mark.parametrize("output_directory", ["data/source", "report/new"])
def test_outputs_are_rejected_where_dvc_would_push_or_delete_them(output_directory, study):
    with pytest.raises(InputError, match="`ropml run` replaces or versions"):
        add_predictions(output_directory, {"OD.png": "x"})
    assert not Path(output_directory).exists()


def test_publish_report_archives_a_different_earlier_report():
    write_text("out/tables/mine.csv", "mine")
    for text in ("first", "first", "second"):
        publish_evaluation("out", text)
    assert {str(path): path.read_text() for path in Path("out").rglob("*.csv")} == {
        "out/tables/mine.csv": "mine",
        "out/tables/predictions.csv": "second",
        "out/previous-1/tables/predictions.csv": "first",
    }
    assert Path("out/previous-1/index.html").read_text() == "ropml first"


@pytest.mark.parametrize("name", ["index.html", "tables/predictions.csv"])
def test_publish_report_never_replaces_a_users_file(name):
    write_text(Path("out", name), "mine")
    with pytest.raises(InputError, match="is not replaced"):
        publish_evaluation("out", "first")
    assert [content for content in read_tree("out").values() if content] == [b"mine"]


def test_signatures_match_what_ropml_writes():
    write_document(Path("page"), external_validation.TITLE, [])
    page = Path("page/index.html").read_text(encoding="utf-8")
    checks = [("auc/plus", False, "moved", 2.0)]
    baseline = GateBaseline(pretrained=True, scores={}, signs={}, order=[])
    for signature, text in [
        (evaluate.PAGE_SIGNATURE, page),
        (
            evaluate.PAGE_SIGNATURE,
            page.replace("External validation", "Evaluation on an outside cohort"),
        ),
        (gate.BASELINE_SIGNATURE, baseline.model_dump_json(indent=1)),
        (gate.REPORT_SIGNATURES["--markdown"], gate_views.format_markdown(checks)),
        (gate.REPORT_SIGNATURES["--junit"], gate_views.format_junit(checks)),
    ]:
        write_text("generated", text)
        check_replaceable(Path("generated"), "--out", signature)
        write_text("other", '<!doctype html><title>Evaluation of {"format": 1}</title>')
        with pytest.raises(InputError, match="other exists"):
            check_replaceable(Path("other"), "--out", signature)


@pytest.mark.parametrize("options", [["--accept", "--baseline"], ["--markdown"], ["--junit"]])
def test_gate_never_replaces_a_users_file(options, study):
    write_text("params.yaml", "cohort: {seed: 0}\n")
    write_text("README.md", "# My study\n")
    with pytest.raises(InputError, match=f"README.md exists.*another {options[-1]}"):
        run_ropml("gate", *options, "README.md")
    assert Path("README.md").read_text() == "# My study\n"


@pytest.mark.parametrize("patient", ["Ab-07", "AB-07", " ab-07 "])
def test_find_pseudonym_ignores_letter_case(patient):
    originals = {"patient": ["Ab-07", "Ab-7"], "status": "used", "pseudonym": ["p1", "p2"]}
    write_csv(pd.DataFrame(originals), Path(".ropml/originals.csv"))
    assert find_pseudonym(Path(), patient) == "p1"
