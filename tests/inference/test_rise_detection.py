import numpy as np
import pytest
from scipy.stats import t as student

from ropml.inference.rise_detection import (
    FALSE_ALARM_RATE,
    MIN_RISE,
    PRIOR_VARIANCE_RATIO,
    VisitStatistics,
    compute_deviations,
    compute_rise_limits,
    estimate_noise,
    estimate_visit_variances,
)


def build_statistics(*eyes):
    """Each eye is a list of visits, and each visit a list of scores."""
    rows = [
        (index, len(scores), np.mean(scores), np.var(scores, ddof=1) if scores[1:] else np.nan)
        for index, visits in enumerate(eyes)
        for scores in visits
    ]
    return VisitStatistics(*map(np.array, zip(*rows, strict=True)))


def draw_statistics(visit_count, count_range, eye_spread=0, visit_spread=0, between=0, rise=0):
    """Draw sufficient statistics of normal scores, whose deviations are log-normal."""
    rng, shape = np.random.default_rng(0), (1500, visit_count)
    deviations = 0.4 * rng.lognormal(0, eye_spread, (shape[0], 1))
    deviations = deviations * rng.lognormal(0, visit_spread, shape)
    counts = rng.integers(*count_range, shape, endpoint=True)
    means = rng.normal(3, np.sqrt(deviations**2 / counts + between**2))
    means[:, -1] += rise
    degrees = np.maximum(counts - 1, 1)
    variances = np.where(counts > 1, deviations**2 * rng.chisquare(degrees) / degrees, np.nan)
    arrays = (np.indices(shape)[0], counts, means, variances)
    return VisitStatistics(*(array.ravel() for array in arrays))


def simulate_flag_rate(visit_count, *arguments, **options):
    visits = draw_statistics(visit_count, *arguments, **options)
    return (visits.means > compute_rise_limits(visits)[0]).reshape(-1, visit_count).any(1).mean()


@pytest.mark.parametrize(("eye_spread", "visit_spread"), [(0, 0), (0.7, 0), (0, 0.5)])
@pytest.mark.parametrize(
    ("visit_count", "count_range"), [(2, (2, 2)), (3, (1, 2)), (12, (1, 3)), (12, (6, 6))]
)
def test_rise_limits_hold_the_false_alarm_rate(visit_count, count_range, eye_spread, visit_spread):
    rate = simulate_flag_rate(visit_count, count_range, eye_spread, visit_spread)
    assert rate <= FALSE_ALARM_RATE


@pytest.mark.parametrize("visit_count", [2, 8])
def test_rise_limits_allow_for_variance_between_visits(visit_count):
    assert 0 < simulate_flag_rate(visit_count, (3, 3), between=0.3) <= FALSE_ALARM_RATE


@pytest.mark.parametrize("slope", [0, -1, 1])
def test_estimate_visit_variances_recovers_the_variance_beside_changing_eyes(slope):
    visits = draw_statistics(8, (6, 6), between=0.5)
    trends = slope * (np.arange(len(visits.means)) % 8) * (visits.eye_indices % 4 == 0)
    visits = visits._replace(means=visits.means + trends)
    variances = estimate_visit_variances(visits, estimate_noise(visits))
    assert np.median(variances) == pytest.approx(0.25, rel=0.15)


def test_an_eye_without_repeats_borrows_from_the_noisiest_eyes():
    rng = np.random.default_rng(0)
    eyes = [[list(rng.normal(3, deviation, 50))] for deviation in [0.1] * 16 + [1] * 4]
    assert compute_deviations(build_statistics([[3.0]], *eyes))[0] == pytest.approx(1, rel=0.15)


def test_rise_limits_detect_a_rise_of_two_points():
    assert simulate_flag_rate(4, (3, 3), 0, 0, rise=2) > 0.85


def test_rise_limit_of_a_second_visit_is_a_t_test_with_the_prior_visit_variance():
    first = np.array([2.0, 3.0, 4.5, 2.5])
    limits, baseline_indices = compute_rise_limits(build_statistics([list(first)] * 2))
    standard_error = np.sqrt(2 * first.var(ddof=1) * (1 / 4 + PRIOR_VARIANCE_RATIO))
    p_value = student.sf((limits[1] - first.mean()) / standard_error, 6)
    assert p_value == pytest.approx(FALSE_ALARM_RATE / 2)
    assert np.isnan(limits[0]) and baseline_indices.tolist() == [-1, 0]


def test_rise_limits_detect_a_slow_rise_and_ignore_later_visits():
    visits = [[level - 0.3, level, level + 0.3] for level in (2, 2.5, 3, 3.5, 4)]
    statistics = build_statistics(visits)
    limits, baseline_indices = compute_rise_limits(statistics)
    assert (statistics.means > limits).tolist() == [False, False, False, True, True]
    assert baseline_indices[-1] == 0
    np.testing.assert_array_equal(compute_rise_limits(build_statistics(visits[:3]))[0], limits[:3])


@pytest.mark.parametrize("last_level", [4.9, 6, 2])
def test_a_rise_stays_flagged_after_a_plateau_or_a_treatment(last_level):
    visits = build_statistics([[level - 0.3, level, level + 0.3] for level in (2, 5, last_level)])
    assert visits.means[1] > compute_rise_limits(visits)[0][1]


def test_rise_limits_need_a_minimum_rise_where_noise_vanishes():
    limits, _ = compute_rise_limits(build_statistics([[1.0, 1.0], [1.1, 1.1]]))
    assert limits[1] == 1 + MIN_RISE


def test_noise_is_unknown_without_repeats_and_borrowed_from_other_eyes():
    single_photos = [[2.0], [8.0]]
    assert np.isnan(compute_rise_limits(build_statistics(single_photos))[0]).all()
    statistics = build_statistics(single_photos, [[3.0, 3.5, 4.0]], [[1.0, 5.0]])
    deviations = compute_deviations(statistics)
    assert deviations[0] == pytest.approx(np.sqrt((0.5 + 8) / 3))
    assert deviations[-1] == pytest.approx(np.sqrt(8))  # quieter eyes do not lower it
