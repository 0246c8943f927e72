"""The estimates, for simulated models whose effects are known analytically."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ropml.intervention import MeasureRange, analyze_responses, compute_log_odds

EXACT_DELIVERY = np.eye(2)


def select_plus(table, key="concept"):
    return table[table["label"] == "plus"].set_index(key)


def test_effects_are_exact_despite_underdelivery_and_crosstalk(analyze):
    result = analyze(lambda z, *_: z @ [2.0, -0.5])
    assert result.effects["effect"].tolist() == pytest.approx([-2, 2, 0.5, -0.5])
    assert select_plus(result.effects)["delivered_fraction"].tolist() == pytest.approx([0.75, 0.85])
    tortuosity = select_plus(result.photo_effects).loc["tortuosity", "effect"]
    assert tortuosity.tolist() == pytest.approx([2] * 24)
    assert select_plus(result.interaction, "label")["effect"].item() == pytest.approx(0, abs=1e-9)


def test_side_effect_that_the_measures_miss_is_not_significant(analyze):
    """Bending adds vessel area, which this model reads. A plain paired test would name it."""

    def model(z, edit, _):
        return 3 * z[1] + 0.3 * edit.dose * (edit.kind == "tortuosity")

    effects = select_plus(analyze(model, 100, noise=0.01, is_detailed=False).effects)
    assert effects.loc["tortuosity", "effect"] > 50 * effects.loc["tortuosity", "standard_error"]
    assert effects.loc["tortuosity", "p_value"] == 1
    assert effects.loc["tortuosity", "effect_low"] < 0
    assert effects.loc["dilation", "p_value"] < 1e-6


def test_standard_error_equals_the_paired_one_for_equal_doses(simulate):
    photos, edits, logits, *rest = simulate(lambda *_: 0.0, noise=1, delivery=EXACT_DELIVERY)
    result = analyze_responses(photos, edits, logits, *rest)
    changes = select_plus(result.photo_effects).loc["dilation", "effect"]
    row = select_plus(result.effects).loc["dilation"]
    assert row["effect"] == pytest.approx(changes.mean())
    assert row["standard_error"] == pytest.approx(stats.sem(changes))


def test_copies_of_a_patients_photograph_do_not_narrow_the_interval(analyze):
    single, copied = (
        analyze(lambda z, *_: z[0], noise=1, copy_count=count).effects for count in (1, 3)
    )
    assert copied["standard_error"].tolist() == pytest.approx(single["standard_error"].tolist())
    assert copied[["photo_count", "patient_count"]].iloc[0].tolist() == [72, 24]


def test_intervals_cover_and_an_ignored_sign_is_rarely_named(analyze):
    runs = [
        select_plus(
            analyze(lambda z, *_: z[0], 12, noise=0.5, seed=seed, is_detailed=False).effects
        )
        for seed in range(40)
    ]
    assert sum(run["effect_low"].iloc[0] < 1 < run["effect_high"].iloc[0] for run in runs) >= 38
    assert sum(run.loc["dilation", "p_value"] < 0.05 for run in runs) <= 2
    assert sum(run.loc["tortuosity", "p_value"] < 0.05 for run in runs) >= 34


def test_interaction_is_the_coefficient_of_the_product(analyze):
    result = analyze(lambda z, *_: 1.5 * z[0] * z[1], delivery=np.diag([0.75, 0.85]))
    assert result.interaction["effect"].tolist() == pytest.approx([-1.5, 1.5])


def test_dose_response_follows_a_curved_model(analyze):
    result = analyze(lambda z, edit, _: edit.dose**2 * (edit.kind == "dilation"))
    curve = select_plus(result.dose_response).loc["dilation"]
    assert {-1, -0.5, 0, 0.5, 1} <= set(curve["dose"])
    assert curve["change"].tolist() == pytest.approx((curve["dose"] ** 2).tolist())
    assert curve["delivered_dose"].tolist() == pytest.approx((0.85 * curve["dose"]).tolist())


def test_nuisance_effects_have_their_stated_units(analyze):
    slopes = {"exposure": 0.8, "blur": -2.0}
    result = analyze(lambda z, edit, _: z[0] + slopes.get(edit.kind, 0) * edit.dose)
    nuisances = select_plus(result.nuisances)
    assert nuisances["effect"].tolist() == pytest.approx([0.8, 0, -2, 0, 0])
    assert nuisances.index[nuisances["p_value"] < 0.05].tolist() == ["exposure", "blur"]


@pytest.mark.parametrize("stamp_weight", [0, 1, 3])
def test_separation_splits_between_a_stamp_and_the_signs(simulate, stamp_weight):
    photos = simulate(lambda *_: 0.0)[0]
    is_plus = (photos["dilation"] > 5).to_numpy()

    def model(z, edit, photo):
        return (edit.kind != "erased") * z[1] + stamp_weight * is_plus[photo]

    photos, *rest = simulate(model)
    photos["label"] = np.where(is_plus, "plus", "normal")
    fractions = select_plus(analyze_responses(photos, *rest).separation, "quantity")["fraction"]
    sign_gap = (photos["dilation"][is_plus].mean() - photos["dilation"][~is_plus].mean()) / 0.7
    expected = stamp_weight / (stamp_weight + sign_gap)
    assert fractions["survives_erasure"] == pytest.approx(expected)
    assert fractions["explained_by_signs"] == pytest.approx(1 - expected)


def test_constant_model_has_no_effect_and_no_separation(analyze):
    result = analyze(lambda *_: 0.0)
    assert (result.effects["effect"] == 0).all() and (result.effects["p_value"] == 1).all()
    assert result.separation["fraction"].isna().all()


def test_undelivered_sign_is_undefined_and_leaves_the_other(analyze):
    result = analyze(lambda z, *_: z.sum(), delivery=np.diag([0.05, 1]))
    assert select_plus(result.effects)["effect"].tolist() == pytest.approx([np.nan, 1], nan_ok=True)


def test_edits_with_infinite_logits_are_listed_and_left_out(analyze):
    result = analyze(lambda z, edit, photo: -np.inf if photo < 2 else 2 * z[0])
    assert set(result.edits.query("problem == 'logits not finite'")["photo"]) == {0, 1}
    row = select_plus(result.effects).loc["tortuosity"]
    assert (row["effect"], row["photo_count"]) == (pytest.approx(2), 22)


def test_log_odds_are_one_against_the_rest():
    probabilities = np.array([0.2, 0.3, 0.5])
    expected = np.log(probabilities / (1 - probabilities))
    assert compute_log_odds(np.log(probabilities) + 7) == pytest.approx(expected)


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.floats(1, 10), min_size=2, max_size=20))
def test_doses_and_factors_stay_within_the_cohorts_range(values):
    cohort_range = MeasureRange.from_values(values)
    for value in values:
        doses = cohort_range.select_doses(value, 0.5, 4)
        assert len(doses) <= 4 and 0 not in doses
        assert all(min(values) <= value + dose * cohort_range.sd <= max(values) for dose in doses)
        low, high = cohort_range.get_factor_limits(value, (0.5, 2))
        assert max(0.5, min(values) / value) == low <= 1 <= high == min(2, max(values) / value)
