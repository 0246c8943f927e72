from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropml.checks.gate import compare_to_baseline, create_baseline, widen_baseline
from ropml.views.gate import format_junit, format_markdown, format_text

SCORES = pd.DataFrame(
    [
        (1.0, 1.0, 1.0, False),
        (np.nan, np.nan, np.nan, False),
        (5.0, -7.0, 17.0, True),
        (3.0, 2.5, 3.5, True),
        (-1.0, -1.4, -0.6, True),
    ],
    index=["auc/plus", "br/undefined", "br/width", "effect/width", "effect/<a|b>"],
    columns=["value", "low", "high", "significant"],
)


def change_scores(changes):
    return SCORES.assign(value=pd.Series(SCORES.value.to_dict() | changes))


def run_gate(changes, tolerances=None):
    return list(
        compare_to_baseline(
            create_baseline(SCORES, True), change_scores(changes), True, tolerances or {}
        )
    )


def get_failed_names(checks):
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize(
    ("changes", "tolerances", "expected_failures"),
    [
        ({"auc/plus": 0.985, "effect/width": 3.4}, {}, []),
        ({}, {"*": 0}, []),
        ({"auc/plus": 0.97}, {}, ["auc/plus"]),
        ({"auc/plus": 0.97}, {"auc/*": 0.05}, []),
        ({"auc/plus": np.nan}, {"*": 99}, ["auc/plus"]),
        ({"auc/plus": np.inf}, {"*": np.inf}, ["auc/plus"]),
        ({"br/width": -5}, {}, ["sign of br/width", "direction of br/*"]),
        ({"effect/width": -3}, {"*": 99}, ["sign of effect/width", "direction of effect/*"]),
        ({"effect/width": 0.5}, {"*": 99}, ["effect/width outweighs effect/<a|b>"]),
    ],
)
def test_compare_to_baseline_fails_exactly_the_violated_checks(
    changes, tolerances, expected_failures
):
    assert get_failed_names(run_gate(changes, tolerances)) == expected_failures


@pytest.mark.parametrize("factor", [-1, 0])
def test_compare_to_baseline_fails_inverted_or_zero_scores_without_significance(factor):
    nonsignificant = SCORES.assign(low=-99, high=99, significant=False)
    checks = compare_to_baseline(
        create_baseline(nonsignificant, True),
        nonsignificant.assign(value=factor * nonsignificant.value),
        True,
        {},
    )
    assert get_failed_names(checks) == ["direction of br/*", "direction of effect/*"]


def test_compare_to_baseline_fails_a_missing_score():
    checks = compare_to_baseline(create_baseline(SCORES, True), SCORES.drop("auc/plus"), True, {})
    assert get_failed_names(checks) == ["auc/plus"]


def test_compare_to_baseline_fails_when_pretraining_is_lost():
    assert get_failed_names(
        compare_to_baseline(create_baseline(SCORES, True), SCORES, False, {})
    ) == ["starting weights"]


@given(st.dictionaries(st.sampled_from(list(SCORES.index)), st.floats(-9, 9)))
def test_widen_baseline_passes_both_studies_and_keeps_its_values(changes):
    baseline = create_baseline(SCORES, True)
    widened = widen_baseline(baseline, change_scores(changes))
    for scores in (SCORES, change_scores(changes)):
        assert all(
            "direction" in name
            for name in get_failed_names(compare_to_baseline(widened, scores, True, {}))
        )
    assert [score.value for score in widened.scores.values()] == [
        score.value for score in baseline.scores.values()
    ]


def test_widen_baseline_keeps_the_checks_of_a_missing_score():
    incomplete_scores = change_scores({"effect/width": np.nan})
    assert widen_baseline(create_baseline(SCORES, True), incomplete_scores) == create_baseline(
        SCORES, True
    )


def test_format_text_lists_the_changes_of_a_passed_gate():
    assert format_text(run_gate({})).endswith("Nothing moved.")
    assert format_text(run_gate({"br/width": 6})).endswith(
        "5.000 to 6.000 (+1.000), allowed ±24.000"
    )


def test_gate_reports_escape_user_defined_names():
    checks = run_gate({"effect/<a|b>": -2.5})
    assert r"| effect/\<a\|b\> | -1.000 to -2.500 (-1.500), allowed ±1.200 |" in format_markdown(
        checks
    )
    (failed,) = ElementTree.fromstring(format_junit(checks)).findall("testcase[failure]")
    assert failed.get("name") == "effect/<a|b>"
