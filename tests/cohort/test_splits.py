import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ropml import InputError
from ropml.checks.cohort import check_cohort
from ropml.cohort import CohortSource, SplitSettings, count_splits, split_cohort
from ropml.cohort.ledger import extend_ledger
from ropml.cohort.splits import assign_splits, require_every_class, select_default_protocol
from ropml.commands import cli
from ropml.commands.cohort_options import OPTIONS
from ropml.files import read_csv

DEFAULT_SETTINGS = SplitSettings()
CLASSES = ["a", "b"]
INFANTS = st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=40)


def build_grades(infants):
    """Each infant is a string, with a letter for each photograph's class."""
    rows = [
        (f"{n}-{k}", f"P{n}", c) for n, labels in enumerate(infants) for k, c in enumerate(labels)
    ]
    return pd.DataFrame(rows, columns=["id", "patient", "label"])


def get_assignments(table):
    return table.set_index("id")[["split", "fold"]].sort_index()


@given(INFANTS, INFANTS, st.integers(0, 99))
def test_assign_splits_groups_by_patient_and_is_stable_under_growth(
    first_batch, second_batch, seed
):
    settings = SplitSettings(seed=seed)
    before = assign_splits(build_grades(first_batch), settings)
    after = assign_splits(
        build_grades(first_batch + second_batch),
        settings,
        extend_ledger(None, build_grades(first_batch)),
    )
    assert (after.groupby("patient")[["split", "fold"]].nunique() == 1).all(axis=None)
    assert get_assignments(after).loc[get_assignments(before).index].equals(get_assignments(before))
    assert set(after[after.split == "test"].label) == set(after.label)


@given(INFANTS)
def test_assign_splits_is_independent_of_row_order_pseudonyms_and_fold_count(infants):
    grades = build_grades(infants)
    other = grades[::-1].assign(patient=grades.patient.str[::-1])
    assert get_assignments(assign_splits(grades, DEFAULT_SETTINGS)).equals(
        get_assignments(assign_splits(other, DEFAULT_SETTINGS))
    )
    assert assign_splits(grades, DEFAULT_SETTINGS).split.equals(
        assign_splits(grades, SplitSettings(folds=2)).split
    )


def test_assign_splits_stratifies_incremental_imports():
    infants, ledger = ["a", "aa", "aaa", "b", "bb", "c"] * 10, None
    for count in range(1, 61):
        ledger = extend_ledger(ledger, build_grades(infants[:count]))
    for table in (
        assign_splits(build_grades(infants), DEFAULT_SETTINGS),
        assign_splits(build_grades(infants), DEFAULT_SETTINGS, ledger),
    ):
        assert count_splits(table, "abc")["test", "infants"].tolist() == [6, 4, 2, 12]
        folds = table[table.fold >= 0].groupby(["label", "fold"]).patient.nunique().unstack()
        assert ((folds.max(axis=1) - folds.min(axis=1)) <= 1).all() and folds.shape == (3, 5)


def test_assign_splits_depends_on_the_seed():
    grades = build_grades(["a", "b"] * 20)
    assert (
        len({tuple(assign_splits(grades, SplitSettings(seed=seed)).split) for seed in range(5)})
        == 5
    )


def test_split_cohort_is_stable_after_regrading_renaming_and_key_loss(clinic):
    first = get_assignments(split_cohort(clinic.write_infants(21).run_import(), DEFAULT_SETTINGS))
    clinic.write_infants(30, "new.png,P0,plus").run_import()
    text = clinic.labels.read_text().replace(",P", ",infant ").replace(" 3,normal", " 3,plus")
    clinic.labels.write_text(text.replace("new7-0.png", "gone"))
    shutil.rmtree(clinic.private_directory)
    last = get_assignments(split_cohort(clinic.run_import(), DEFAULT_SETTINGS))
    both = first.merge(last, on="id", suffixes=("", "_now"))
    assert len(both) == 41 and both.split.equals(both.split_now)


def test_split_cohort_reports_counts_if_a_fold_lacks_a_class(clinic):
    rows = [f"new{n}.png,{n},{'plus' if n < 3 else 'no'}" for n in range(20)]
    imported = clinic.write_sheet("image,patient,label", *rows).run_import()
    with pytest.raises(
        InputError, match=r"'plus' has 3 infants \(2 in training, 1 in test\).*2 folds"
    ):
        split_cohort(imported, DEFAULT_SETTINGS)
    assert set(split_cohort(imported, SplitSettings(folds=2)).fold) == {-1, 0, 1}


def test_split_cohort_uses_and_validates_the_split_column(clinic):
    splits = ["Test", "test", "val", "train", "Training", "train"]
    rows = [f"new{n}.png,{n},{'ab'[n % 2]},{split}" for n, split in enumerate(splits)]
    clinic.write_sheet("image,patient,label,split", *rows, "new.png,0,b,")
    table = split_cohort(clinic.run_import(), SplitSettings(folds=2))
    originals = read_csv(clinic.private_directory / "originals.csv").merge(table, on="id")
    assert set(originals[originals.split == "test"].image) == {"new.png", "new0.png", "new1.png"}

    for row, message in {
        "new.png,0,b,train": "'0' is in both",
        "new.png,9,b,": "row 8 has no",
    }.items():
        with pytest.raises(InputError, match=message):
            clinic.write_sheet("image,patient,label,split", *rows, row).run_audit()
    assert "split" not in clinic.run_audit(split_column="").grades


def test_check_cohort_passes_a_valid_table_and_names_each_violation():
    table = assign_splits(build_grades(["aa", "bb"] * 10), DEFAULT_SETTINGS)
    assert check_cohort(table, CLASSES).passed.all()
    leaked = table[table.split == "test"].index[0]
    table.loc[leaked, ["split", "fold"]] = "train", 0
    table.loc[table.fold == 4, "label"] = "z"
    table.loc[len(table)] = table[table.fold == 1].iloc[0]
    failed = check_cohort(table, CLASSES).query("not passed").set_index("rule").images
    assert set(failed.index) == {
        "Each photograph counts once",
        "Each label is one of the classes",
        "No patient is in both training and test",
        "No patient is in two folds",
        "The test set and each fold hold every class",
    }
    assert table.id[leaked] in failed["No patient is in both training and test"].split()
    assert not check_cohort(table[:0], CLASSES).passed.all()
    assert not check_cohort(table.drop(columns="fold"), CLASSES).passed.all()


@given(INFANTS)
def test_cross_validation_puts_each_infant_in_one_fold_and_ignores_a_split_column(infants):
    grades = build_grades(infants).assign(split="test")
    table = assign_splits(grades, DEFAULT_SETTINGS, protocol="cross_validation")
    assert set(table.split) == {"train"}
    assert table.fold.between(0, 4).all()
    assert (table.groupby("patient").fold.nunique() == 1).all()


@pytest.mark.parametrize(("count", "expected"), [(47, "cross_validation"), (48, "holdout")])
def test_select_default_protocol_needs_ten_test_infants_of_every_class(count, expected):
    grades = build_grades(["a"] * 100 + ["bbb"] * count)  # 20% of 48 rounds to 10
    assert select_default_protocol(grades, DEFAULT_SETTINGS) == expected
    assert select_default_protocol(grades.assign(split="train"), DEFAULT_SETTINGS) == "holdout"


@pytest.mark.parametrize(
    ("count", "folds", "message"),
    [
        (9, 2, "at least 3 folds, received 2"),
        (4, 5, "'b' has 4 infants.* use 4 folds"),
        (2, 3, "merge"),
    ],
)
def test_cross_validation_rejects_folds_that_cannot_be_nested(count, folds, message):
    settings = SplitSettings(folds=folds)
    table = assign_splits(
        build_grades(["a"] * 9 + ["b"] * count), settings, None, "cross_validation"
    )
    with pytest.raises(InputError, match=message):
        require_every_class(table, CLASSES, settings, "cross_validation")
    assert not check_cohort(table, CLASSES, has_test_set=False).passed.all()


def run_check(clinic, *options):
    arguments = ["check", "--images", clinic.images, "--labels", clinic.labels, *options]
    return CliRunner().invoke(cli, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("options", "protocol"),
    [
        ([], "cross_validation"),
        (["--protocol", "holdout"], "holdout"),
        (["--test-share", 0.2], "holdout"),
    ],
)
def test_check_shows_the_split_that_a_study_makes(clinic, tmp_path, options, protocol):
    clinic.write_infants(18, "=cmd|x,P1,1", "new.png,P1,0", "\x1b[2J,P1,no")
    result = run_check(
        clinic, "--out", tmp_path / "out.csv", "--seed", 3, "--grade", "0=", *options
    )
    assert result.exit_code == 0
    assert "36 photographs of 18 infants" in result.output and r"\x1b[2J (row 40)" in result.output
    assert "\n'=cmd|x,P1,,missing file" in (tmp_path / "out.csv").read_text()
    reported = read_csv(tmp_path / "out.csv").query("status == 'used'").astype({"fold": int})
    actual = split_cohort(clinic.run_import(grades={"0": ""}), SplitSettings(seed=3), protocol)
    assert get_assignments(reported).equals(get_assignments(actual))


def test_check_reports_before_failing_and_never_overwrites_the_sheet(clinic, tmp_path):
    result = run_check(clinic.write_infants(6), "--out", tmp_path / "out.csv")
    assert isinstance(result.exception, InputError) and "12 photographs" in result.output
    assert len(read_csv(tmp_path / "out.csv")) == 12
    sheet = clinic.labels.read_bytes()
    assert isinstance(run_check(clinic, "--out", clinic.labels).exception, InputError)
    assert clinic.labels.read_bytes() == sheet


def test_options_cover_every_cohort_source_field():
    assert set(OPTIONS) == set(CohortSource.model_fields)
