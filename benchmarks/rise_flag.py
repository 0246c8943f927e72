"""The rise flag's false-alarm rate and power, on simulated severity scores.

python benchmarks/rise_flag.py
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from ropml.inference.rise_detection import VisitStatistics, compute_rise_limits

EYE_COUNT, EYES_PER_DIRECTORY = 2000, 20
NOISE = 0.4  # the standard deviation between photographs, in severity points
# The number of visits, and the least and most photographs of a visit.
DESIGNS = [(2, 2, 2), (2, 1, 2), (5, 1, 3), (5, 3, 3), (15, 1, 3), (15, 6, 6)]
SCENARIOS = (
    *("equal", "alone", "unequal eyes", "noisiest eyes", "unequal visits", "skewed"),
    *("between visits 0.2", "between visits 0.4", "alone, between visits 0.2"),
    *("alone, between visits 0.4", "rise of 2", "rise of 4", "regressing eyes, rise of 2"),
)


def draw_scores(scenario: str, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Return scores of `shape`: eyes, visits, photographs."""
    errors = rng.normal(size=shape)
    eye_shape, visit_shape = (shape[0], 1, 1), (*shape[:2], 1)
    if scenario == "skewed":
        return 1 + 8 * expit(rng.normal(-1, 1.5, eye_shape) + 0.4 * errors)
    if scenario == "unequal eyes":
        errors *= rng.lognormal(0, 0.7, eye_shape)
    elif scenario == "noisiest eyes":
        errors[::5] *= 4
    elif scenario == "unequal visits":
        errors *= rng.lognormal(0, 0.5, visit_shape)
    scores = 3 + NOISE * errors
    if "between visits" in scenario:
        scores += float(scenario.split()[-1]) * rng.normal(size=visit_shape)
    if "regressing" in scenario:  # every fourth eye falls by 1 a visit, from 8 to 3
        scores[::4] += np.maximum(5 - np.arange(shape[1]), 0)[:, None]
    if "rise" in scenario:
        scores[:, -1] += float(scenario.split()[-1])
    return scores


def measure_flag_rate(scenario: str, design: tuple[int, int, int]) -> float:
    """Return the fraction of eyes with a flag at any visit."""
    rng = np.random.default_rng(0)
    visit_count, min_count, max_count = design
    eye_count = 1 if scenario.startswith("alone") else EYES_PER_DIRECTORY
    is_flagged = []
    for _ in range(EYE_COUNT // eye_count):
        scores = draw_scores(scenario, (eye_count, visit_count, max_count), rng)
        counts = rng.integers(min_count, max_count + 1, eye_count * visit_count)
        is_absent = np.arange(max_count) >= counts[:, None]
        values = np.ma.array(scores.reshape(-1, max_count), mask=is_absent)
        means, variances = values.mean(1).data, values.var(1, ddof=1).filled(np.nan)
        eye_indices = np.arange(eye_count).repeat(visit_count)
        limits, _ = compute_rise_limits(VisitStatistics(eye_indices, counts, means, variances))
        flags = (means > limits).reshape(eye_count, visit_count).any(1)
        if "regressing" in scenario:
            flags = np.delete(flags, np.s_[::4])
        is_flagged += list(flags[::5] if scenario == "noisiest eyes" else flags)
    return float(np.mean(is_flagged))


def main() -> None:
    rates = {
        "{} visits of {} to {}".format(*design): {
            scenario: measure_flag_rate(scenario, design) for scenario in SCENARIOS
        }
        for design in DESIGNS
    }
    print(pd.DataFrame(rates).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
