"""The report's counts and findings, on tables with known answers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ropml.measures import MAJOR_CONCEPTS
from ropml.study.evaluation import BASELINE_SCOPE, REFERENCE_SCOPE
from ropml.views.baselines import describe_baselines
from ropml.views.formatting import format_setting
from ropml.views.markdown import escape_markdown
from ropml.views.report.cases import list_errors
from ropml.views.report.cohort import summarize_cohort
from ropml.views.report.concepts import describe_remainder
from ropml.views.report.flow import count_participant_flow
from ropml.views.report.inputs import ReportInputs

CLASSES = ["normal", "pre-plus", "plus"]


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.booleans(), st.integers(0, 3))
def test_participant_flow_adds_up(seed, has_test_set, unreadable_count):
    rng = np.random.default_rng(seed)
    grades = pd.DataFrame({"id": range(40), "patient": rng.integers(15, size=40)})
    grades["label"] = rng.choice(CLASSES, 40)
    cohort = grades.assign(
        label=pd.Categorical(grades["label"], CLASSES),
        split=np.where(has_test_set & (grades["patient"] < 7), "test", "train"),
        fold=grades["patient"] % 3,
        problem=rng.choice(["", "", "blurred", "glare"], 40),
    )
    usable, ungradable = cohort[cohort["problem"] == ""], cohort[cohort["problem"] != ""]
    flow = count_participant_flow(grades, {"unreadable": unreadable_count}, ungradable, usable)
    assert flow.stages[0].photo_count == 40 + unreadable_count
    for before, excluded, after in zip(flow.stages, flow.exclusions, flow.stages[1:], strict=False):
        assert before.photo_count - excluded.photo_count == after.photo_count
    imported, analysed = flow.stages[-2:]
    assert imported.infant_count - flow.exclusions[-1].infant_count == analysed.infant_count
    assert sum(box.photo_count for box in flow.sets) == analysed.photo_count
    assert sum(box.infant_count for box in flow.sets) == analysed.infant_count
    for box in (*flow.stages[-2:], *flow.exclusions, *flow.sets):
        assert sum(box.breakdown.values()) == box.photo_count


def summarize_example(splits):
    usable = pd.DataFrame(
        {
            "id": list("123456"),
            "patient": list("aaabcd"),
            "label": pd.Categorical.from_codes([0, 0, 2, 0, 1, 0], CLASSES, ordered=True),
            "eye": ["left", "right", "", "left", "left", "left"],
            "split": splits,
            "weight": [600, 600, np.nan, 1000, 1400, np.nan],
            "site": [1, 1, 1, 2, 3, 3],
            "camera": ["old", "new", "new", "old", "old", ""],
        }
    )
    features = pd.DataFrame(dict.fromkeys(MAJOR_CONCEPTS, range(6)))
    return summarize_cohort(usable, features).set_index("Characteristic")


def test_summarize_cohort_counts_an_infants_constant_once():
    table = summarize_example(["train"] * 4 + ["test"] * 2)
    assert table.loc["Infants"].tolist() == ["4", "2", "2"]
    assert table.loc["weight, of infants", "All"] == "1000 (800 to 1200)"
    assert table.loc["weight, of infants: missing"].tolist() == ["1 (25%)", "0 (0%)", "1 (50%)"]
    assert table.loc["camera, of photographs: old", "All"] == "3 (50%)"
    assert table.loc["site, of infants: 3", "All"] == "2 (50%)"
    assert table.loc["Infants by worst grade: normal", "All"] == "2 (50%)"
    assert "Eyes" not in table.index  # one photograph's eye is unknown


def test_summarize_cohort_groups_by_worst_grade_without_a_test_set():
    assert summarize_example("train").loc["Photographs"].to_dict() == {
        "All": "6",
        "Worst grade normal": "2",
        "Worst grade pre-plus": "1",
        "Worst grade plus": "3",
    }


def test_list_errors_leads_with_missed_severe_cases():
    predictions = pd.DataFrame(
        [
            ("correct", "plus", "plus", 0.0, 0.1, 0.9, True),
            ("confident", "normal", "plus", 0.01, 0.09, 0.9, True),
            ("unflagged", "plus", "plus", 0.2, 0.3, 0.5, False),
            ("milder", "plus", "pre-plus", 0.1, 0.5, 0.4, False),
        ],
        columns=["id", "label", "predicted", *(f"p_{name}" for name in CLASSES), "flagged_plus"],
    )
    errors = list_errors(SimpleNamespace(classes=CLASSES, ordered=True), predictions)
    assert errors["id"].tolist() == ["milder", "unflagged", "confident"]


@pytest.mark.parametrize(
    ("residual", "expected"),
    [
        ((-0.01, -0.1, 0.14), "no evidence that it tells grades apart by anything else"),
        ((0.5, 0.3, 0.7), "50% (30% to 70%) of the rest, so the classifier also tells grades"),
        ((np.nan,) * 3, "90% (80% to 95%) of the variation in its output."),
    ],
)
def test_describe_remainder_states_the_finding(residual, expected):
    rows = [("accounted", 0.9, 0.8, 0.95), ("shortcut", *residual)]
    text = describe_remainder(pd.DataFrame(rows, columns=["score", "value", "low", "high"]))
    assert expected in text
    assert ("also tells" in text) == (residual[1] > 0)


def test_describe_baselines_names_each_model_on_its_side():
    row = pd.DataFrame([{"metric": "accuracy", "label": "", "low": 0, "high": 1, "count": 90}])
    accuracies = {BASELINE_SCOPE: 0.97, REFERENCE_SCOPE: 0.7, "camera: old": 1.0}
    results = {
        "evaluation": row.assign(value=0.86),
        "breakdown": pd.concat(row.assign(scope=k, value=v) for k, v in accuracies.items()),
        "opinion_evaluation": row.assign(value=0.95),
        "opinions": pd.DataFrame({"id": range(80)}),
        "predictions": pd.DataFrame(
            {"id": range(90), "label": "plus", "predicted": ["plus"] * 77 + ["normal"] * 13}
        ),
    }
    assert describe_baselines(results) == [
        "In accuracy, it was beaten by a random forest on vessel measures (97%).",
        "It was ahead of Inception-V1 on vessel maps (70%) and the monotonic network (95% of 80 "
        "photographs, against the classifier's 96%).",
    ]


def test_escape_markdown_disables_markup():
    assert escape_markdown("<b>*a*\n# [b](c)") == r"\<b\>\*a\* \# \[b\](c)"


def test_format_setting_omits_a_paths_directories():
    assert format_setting(["/home/jane/net.keras", "timm/resnet18"]) == "net.keras, timm/resnet18"


def create_inputs(**fields):
    return ReportInputs(**dict.fromkeys(ReportInputs.__annotations__) | fields)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"fine_tune": False}, ["head_penalty"]),
        ({"fit_head_first": False}, ["learning_rate", "label_smoothing"]),
    ],
)
def test_hyperparameter_names_omit_those_without_effect(settings, expected):
    card = SimpleNamespace(network="inception_v1", input="vessels")
    inputs = create_inputs(card=card, params={"classifier": settings, "tune": {}})
    assert inputs.hyperparameter_names == expected


def test_import_exclusions_omit_unpaired_masks():
    cohort = SimpleNamespace(left_out={"no mask": 2, "mask without a photograph": 4})
    assert create_inputs(cohort=cohort).import_exclusions == {"no mask": 2}
