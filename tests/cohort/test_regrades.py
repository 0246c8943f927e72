import re
import shutil
import subprocess
from contextlib import chdir

import pandas as pd
import pytest
from click.testing import CliRunner
from dvc.repo import Repo

from ropml.cohort import SplitSettings, read_imported, split_cohort
from ropml.cohort.decisions import DecisionStore
from ropml.cohort.regrades import (
    RegradeCounts,
    count_regrades,
    import_decisions,
    read_regrades,
    remove_regrades,
    restore_sheet_labels,
)
from ropml.commands import cli
from ropml.files import read_csv


@pytest.fixture
def root(clinic):
    """The directory of a study's files, with 21 infants imported."""
    clinic.write_infants(21).run_import()
    return clinic.private_directory.parent


def find_image_id(root, name):
    return read_csv(root / ".ropml/originals.csv").set_index("image").id[name]


def read_label(root, image_id):
    return read_imported(root / "data/source").grades.set_index("id").label[image_id]


def import_all_decisions(root):
    import_decisions(read_imported(root / "data/source"), DecisionStore(root).read_decisions())


def change_sheet_label(clinic, label, name="new0-0.png", **settings):
    """Edit one grade, import the sheet, and return the counts with every photograph evaluated."""
    clinic.labels.write_text(
        re.sub(f"({name},P\\d+,).*", rf"\g<1>{label}", clinic.labels.read_text())
    )
    cohort = clinic.run_import(**settings)
    return count_regrades(cohort, cohort.grades.id)


def test_regrades_survive_import_and_keep_split(clinic, root):
    splits = split_cohort(read_imported(clinic.source_directory), SplitSettings(folds=2))
    ids = [find_image_id(root, f"new{index}-0.png") for index in (0, 3, 6, 9)]
    DecisionStore(root, "Ana", is_blind=True).add_decision(ids[0], "normal", "plus", "", None)
    store = DecisionStore(root, "Ana")
    for image_id, label in zip(ids[1:], ("plus", "pre-plus", "normal"), strict=True):
        store.add_decision(image_id, "normal", label, "", None)
    import_all_decisions(root)
    cohort = clinic.run_import()
    assert [read_label(root, id) for id in ids] == ["plus", "plus", "pre-plus", "normal"]
    assert count_regrades(cohort, [ids[0], ids[1], ids[3]]) == RegradeCounts(3, 2, 1)
    assert split_cohort(cohort, SplitSettings(folds=2)).split.equals(splits.split)


@pytest.mark.parametrize(("sheet_label", "regrade_count"), [("pre-plus", 0), ("plus", 1)])
def test_later_sheet_grade_overrides_decision(clinic, root, sheet_label, regrade_count):
    image_id = find_image_id(root, "new0-0.png")
    DecisionStore(root, "Ana").add_decision(image_id, "normal", "plus", "", None)
    import_all_decisions(root)
    text = clinic.labels.read_text()
    clinic.labels.write_text(text.replace("0-0.png,P0,normal", f"0-0.png,P0,{sheet_label}"))
    clinic.run_import()
    import_all_decisions(root)
    assert read_label(root, image_id) == sheet_label
    assert len(read_regrades(read_imported(clinic.source_directory))) == regrade_count


def test_regrade_copied_into_sheet_becomes_sheet_label(clinic, root):
    image_id, store = find_image_id(root, "new0-0.png"), DecisionStore(root, "Ana")
    decision_id = store.add_decision(image_id, "normal", "plus", "", None)
    import_all_decisions(root)
    text = clinic.labels.read_text()
    clinic.labels.write_text(text.replace("0-0.png,P0,normal", "0-0.png,P0,plus"))
    cohort = clinic.run_import()
    assert restore_sheet_labels(cohort).set_index("id").label[image_id] == "plus"
    remove_regrades(cohort)
    assert read_label(root, image_id) == "plus"
    decision_id = store.add_decision(image_id, "plus", "plus", "", decision_id)
    import_all_decisions(root)
    assert count_regrades(read_imported(cohort.directory), [image_id]) == RegradeCounts(1, 1, 1)
    store.add_decision(image_id, "plus", "pre-plus", "", decision_id)
    import_all_decisions(root)
    assert clinic.run_import().grades.set_index("id").label[image_id] == "pre-plus"


def test_sheet_change_counts_only_after_exposure(clinic, root):
    assert change_sheet_label(clinic, "pre-plus") == RegradeCounts(0, 0, 0)
    DecisionStore(root, "Ana").record_exposures([find_image_id(root, "new0-0.png")])
    assert change_sheet_label(clinic, "plus", "new3-0.png") == RegradeCounts(0, 0, 0)
    assert not (clinic.source_directory / "sheet_changes.csv").exists()
    assert change_sheet_label(clinic, "plus") == RegradeCounts(1, 1, 1)
    shutil.rmtree(root / "review")  # as in a clone
    assert change_sheet_label(clinic, "normal") == RegradeCounts(1, 1, 1)
    assert change_sheet_label(clinic, "pre-plus") == RegradeCounts(0, 0, 0)


def test_sheet_change_counts_after_photo_was_left_out(clinic, root):
    DecisionStore(root, "Ana").record_exposures([find_image_id(root, "new0-0.png")])
    assert change_sheet_label(clinic, "") == RegradeCounts(0, 0, 0)
    assert change_sheet_label(clinic, "plus") == RegradeCounts(1, 1, 1)


@pytest.mark.parametrize(("label", "expected_count"), [("plus", 0), ("pre-plus", 1)])
def test_sheet_change_to_blind_grade_is_not_counted(clinic, root, label, expected_count):
    image_id = find_image_id(root, "new0-0.png")
    DecisionStore(root, "Ana").record_exposures([image_id])
    DecisionStore(root, "Bo", is_blind=True).add_decision(image_id, "normal", "plus", "", None)
    assert change_sheet_label(clinic, label).test_after_model == expected_count


def test_sheet_change_that_an_earlier_version_imported_counts_once(clinic, root):
    image_id = find_image_id(root, "new0-0.png")
    change_sheet_label(clinic, "plus")
    DecisionStore(root, "Ana").add_decision(image_id, "normal", "plus", "", None)
    assert change_sheet_label(clinic, "plus") == RegradeCounts(1, 1, 1)
    import_all_decisions(root)
    assert change_sheet_label(clinic, "plus") == RegradeCounts(1, 1, 1)


def test_renamed_class_is_not_a_sheet_change(clinic, root):
    DecisionStore(root, "Ana").record_exposures(clinic.run_import().grades.id)
    clinic.labels.write_text(clinic.labels.read_text().replace("normal", "mild"))
    classes = ["mild", "pre-plus", "plus"]
    assert change_sheet_label(clinic, "plus", classes=classes) == RegradeCounts(1, 1, 1)
    assert change_sheet_label(clinic, "mild", classes=classes) == RegradeCounts(0, 0, 0)


def test_decision_on_added_photo_is_not_imported(clinic, root):
    DecisionStore(root, "Ana").add_decision("0123456789abcdef", "", "plus", "", None)
    import_all_decisions(root)
    assert not (clinic.source_directory / "regrades.csv").exists()


def test_undo_restores_identical_files(clinic, root):
    def read_files():
        return {path.name: path.read_bytes() for path in clinic.source_directory.glob("*.*")}

    expected_files, store = read_files(), DecisionStore(root, "Ana")
    decision_id = store.add_decision(find_image_id(root, "new0-0.png"), "normal", "plus", "", None)
    import_all_decisions(root)
    assert read_files() != expected_files
    store.undo_decision(decision_id)
    import_all_decisions(root)
    assert read_files() == expected_files


def test_import_command_takes_in_decisions_without_changing_sheet(clinic, tmp_path):
    def run_ropml(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    sheet, study = clinic.write_infants(21).labels.read_bytes(), tmp_path / "my study"
    options = "--images", clinic.images, "--labels", clinic.labels, "--weights", "random"
    run_ropml("init", study, *options)
    image_id = find_image_id(study, "new0-0.png")
    DecisionStore(study, "SECRET").add_decision(image_id, "normal", "plus", "SECRET", None)
    with chdir(study):
        assert "(`ropml import --reviews` does so): 1" in run_ropml("import")
        assert read_label(study, image_id) == "normal"
        assert "changed by review: 1, of which 1 after" in run_ropml("import", "--reviews")
        assert read_label(study, image_id) == "plus"
        assert clinic.labels.read_bytes() == sheet
        assert "SECRET" not in (study / "data/source/regrades.csv").read_text()
        assert "review" not in subprocess.check_output(["git", "status", "-s"], text=True)
        Repo().reproduce("cohort", force=True)
        assert pd.read_parquet("data/cohort.parquet").set_index("id").label[image_id] == "plus"
        assert DecisionStore(study).read_decisions().id.tolist() == [image_id]
        DecisionStore(study, "Ana").record_exposures([find_image_id(study, "new3-0.png")])
        clinic.labels.write_bytes(sheet.replace(b"3-0.png,P3,normal", b"3-0.png,P3,plus"))
        assert "changed by review: 2, of which 2 after" in run_ropml("import")
        clinic.labels.unlink()
        run_ropml("import", "--no-reviews")
        assert read_label(study, image_id) == "normal"
