"""`ropml compare` on files of scores."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from ropml.commands import cli
from ropml.commands.comparison_sources import load_models
from ropml.comparison.differences import compare_metrics
from ropml.comparison.pairing import pair_predictions
from ropml.errors import InputError

CLASSES = ["normal", "pre-plus", "plus"]


def draw_scores(seed):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(12) % 3, 2)
    table = pd.DataFrame(rng.dirichlet([3] * 3, 24) + np.eye(3)[labels] / 4, columns=CLASSES)
    table = table.add_prefix("p_") / 1.25
    table.insert(0, "label", np.array(CLASSES)[labels])
    table.insert(0, "patient", [f"{index // 2:03}" for index in range(24)])
    table.insert(0, "image", [f"exam.{index}.png" for index in range(24)])
    return table


FIRST, SECOND = draw_scores(0), draw_scores(1)


@pytest.fixture
def compare(tmp_path):
    """A function that saves two tables as files, and returns their paired differences."""

    def compare(second, first=FIRST, shared_images=False, score_column=None, csv=(), **fields):
        first.to_csv(tmp_path / "a.csv", index=False)
        second.to_csv(tmp_path / "b.csv", index=False, **dict(csv))
        arguments = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
        models = load_models(arguments, tmp_path, fields, score_column, False)
        paired = pair_predictions(dict(zip("AB", models, strict=True)), [tmp_path], shared_images)
        return compare_metrics(paired.predictions, paired.test_set).set_index(["metric", "label"])

    return compare


def test_command_writes_the_page_and_table_with_text_escaped(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "<b>.csv"]
    for table, path in zip((FIRST, SECOND), paths, strict=True):
        table.assign(image="=<i>" + table["image"]).to_csv(path, index=False)
    arguments = ["compare", *map(str, paths), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert "24 photographs of 12 patients" in result.output

    primary = pd.read_csv(tmp_path / "out/tables/comparison.csv").query("is_primary")
    first_auc, second_auc = (
        roc_auc_score(table["label"] == "plus", table["p_plus"]) for table in (FIRST, SECOND)
    )
    assert primary["difference"].tolist() == pytest.approx([second_auc - first_auc])
    cases = pd.read_csv(tmp_path / "out/tables/disagreements.csv")
    differs = FIRST.iloc[:, 3:].idxmax(axis=1) != SECOND.iloc[:, 3:].idxmax(axis=1)
    assert set(cases["Image"]) == set("'=<i>" + FIRST["image"][differs])
    page = (tmp_path / "out/index.html").read_text()
    assert "&lt;i&gt;exam" in page and "<i>exam" not in page and "<b>.csv" not in page


def test_other_spellings_of_a_file_give_the_same_result(compare):
    expected = compare(SECOND)
    headers = ["File Name", "Subject ID", "y_true", "prob_Normal", "PrePlus prob", "P(plus)"]
    for table, options in (
        (SECOND.sample(frac=1, random_state=0), {}),
        (SECOND.set_axis(headers, axis=1), {"csv": {"sep": ";", "decimal": ","}}),
        (SECOND.rename(columns=lambda name: name.removeprefix("p_")), {}),
        (SECOND.drop(columns=["patient", "label"]), {}),
        (SECOND.assign(image=SECOND["image"].str.removesuffix(".png").str.upper()), {}),
        (SECOND.assign(image="C:\\data\\" + SECOND["image"]), {}),
        (SECOND.assign(patient=SECOND["image"]), {}),  # the other file still groups them
        (SECOND.assign(**(100 * SECOND.iloc[:, 3:])), {}),
        (SECOND.replace(CLASSES, list("123")), {"grades": dict(zip("123", CLASSES, strict=True))}),
    ):
        pd.testing.assert_frame_equal(compare(table, **options), expected)


def test_logits_with_row_offsets_give_the_result_of_their_probabilities(compare):
    logits = np.log(SECOND.filter(like="p_")).add(np.arange(len(SECOND)), axis=0)
    table = SECOND[["image"]].join(logits.set_axis(CLASSES, axis=1).add_prefix("logit_"))
    pd.testing.assert_frame_equal(compare(table), compare(SECOND))


def test_command_does_not_match_file_names_to_the_enclosing_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (".dvc", ".ropml"):
        (tmp_path / name).mkdir()
    originals = pd.DataFrame({"image": ["a/exam.0.png", "b/exam.0.png"], "id": ["1", "2"]})
    originals.to_csv(".ropml/originals.csv", index=False)
    FIRST.to_csv("a.csv", index=False)
    SECOND.to_csv("b.csv", index=False)
    result = CliRunner().invoke(cli, ["compare", "a.csv", "b.csv", "--out", "out"])
    assert "24 photographs of 12 patients" in result.output


def test_scores_that_are_not_probabilities_give_ranking_metrics_only(compare):
    severity = 7 * SECOND["p_plus"] + 3 * SECOND["p_pre-plus"] - 2
    table = compare(SECOND[["image"]].assign(score=severity))
    assert set(table.index.get_level_values("metric")) == {"auc", "average_precision"}
    expected = roc_auc_score(SECOND["label"] != "normal", severity)
    assert table.loc[("auc", "pre-plus or worse"), "value"] == pytest.approx(expected)
    assert table.equals(compare(SECOND[["image"]].assign(vss=severity), score_column="vss"))
    assert set(compare(SECOND[["image", "p_plus"]]).index.get_level_values("label")) == {"plus"}


def test_decisions_are_read_in_any_spelling(compare):
    flags = FIRST["label"] == "plus"
    second = SECOND.assign(**{"Flagged Plus": "YES"})
    table = compare(second, FIRST.assign(flagged_plus=flags.astype(int)))
    assert table.loc[[("sensitivity", "plus"), ("specificity", "plus")], "difference"].tolist() == [
        0,
        -1,
    ]


def test_shared_images_omits_the_rows_that_one_file_lacks(compare):
    expected = compare(SECOND[2:], FIRST[2:])
    pd.testing.assert_frame_equal(compare(SECOND[2:], shared_images=True), expected)


def test_invalid_files_are_rejected_with_their_cause(compare):
    def replace_cell(column, value):
        cells = SECOND[column].astype(object).mask(SECOND.index == 3, value)
        return SECOND.assign(**{column: cells})

    for table, message in (
        (SECOND[1:], r"test sets differ.* 23 images are shared; .*a.csv has 1 more.*'exam.0.png'"),
        (SECOND.assign(image="x" + SECOND["image"]), "0 images are shared"),
        (replace_cell("label", "plus"), "grades differ on 1 of 24 .*'exam.3.png' is pre-plus"),
        (replace_cell("image", "exam.2.png"), "row 5.*'exam.2.png' is repeated"),
        (replace_cell("image", "EXAM.2"), "'exam.2.png' and 'EXAM.2' are one photograph"),
        (replace_cell("p_plus", ""), "row 5: in column 'p_plus', '' is no score"),
        (replace_cell("p_plus", "high"), "'high' is not a number"),
        (replace_cell("patient", ""), "row 5.* has no patient id"),
        (SECOND.replace(CLASSES, list("012")), "numeric codes differ"),
        (SECOND.iloc[:, :3], "no columns of scores"),
        (SECOND.assign(logit_plus=1).rename(columns={"p_plus": "prob plus"}), "several columns"),
        (SECOND.assign(in_training_set=SECOND.index == 3), "row 5.* in the model's training set"),
        (SECOND.assign(flagged_plus="maybe"), "'maybe' is no decision"),
    ):
        with pytest.raises(InputError, match=message):
            compare(table)
    with pytest.raises(InputError, match="No file of scores has the column 'vss'"):
        compare(SECOND, score_column="vss")
    for column, message in (("patient", "No table has patient ids"), ("label", "images' grades")):
        with pytest.raises(InputError, match=message):
            compare(SECOND.drop(columns=column), FIRST.drop(columns=column))
