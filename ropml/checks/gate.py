"""The regression gate: comparing a study's scores with an accepted baseline.

`scores` is the table that `collect_gate_scores` returns.
"""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, FiniteFloat

from ropml.cohort.splits import EvaluationProtocol

MIN_TOLERANCE = 1e-4  # a baseline's values are rounded to 4 decimals
MIN_COSINE = -0.5  # between the baseline's and the current vector of one kind of score
WIDENING_FACTOR = 1.5  # a widened tolerance, divided by the observed change


class ToleranceRule(NamedTuple):
    """The variation allowed in one kind of score, across training seeds and processors."""

    factor: float  # times the half-width of the score's 95% confidence interval
    minimum: float = 0.02  # in the score's unit
    max_fraction: float = np.inf  # of a significant score's magnitude


# Measured over training seeds; see docs/validation.md.
TOLERANCE_RULES = {
    "auc": ToleranceRule(1),
    "r2": ToleranceRule(1),
    "br": ToleranceRule(2),
    "effect": ToleranceRule(3),
    "intervention": ToleranceRule(2, max_fraction=0.5),
    "survives_erasure": ToleranceRule(1, minimum=0.2),
    "accounted": ToleranceRule(2),
    "shortcut": ToleranceRule(0.5, minimum=0.1),
    "fixed_mark": ToleranceRule(0, minimum=0.1),  # independent of training
    "correctness": ToleranceRule(1.5, minimum=0.05),
    "completeness": ToleranceRule(1.5),
    "compactness": ToleranceRule(1, minimum=7),
}


class BaselineScore(BaseModel):
    value: FiniteFloat
    tolerance: FiniteFloat


class GateBaseline(BaseModel):
    """The accepted scores, as stored in a baseline file."""

    format: Literal[1] = 1
    protocol: EvaluationProtocol = "holdout"
    pretrained: bool
    scores: dict[str, BaselineScore]
    signs: dict[str, Literal[-1, 1]]  # of the significant scores
    order: list[tuple[str, str]]  # pairs whose first effect is larger by more than the tolerance


class GateCheck(NamedTuple):
    """The result of one comparison with the baseline."""

    name: str
    passed: bool
    detail: str
    tolerance_fraction: float = 0.0  # the absolute change divided by the tolerance


def create_baseline(
    scores: pd.DataFrame, pretrained: bool, protocol: EvaluationProtocol = "holdout"
) -> GateBaseline:
    """Record the finite `scores` with their tolerances, and the significant ones' signs and order.

    `pretrained` is false if training started from random weights.
    """
    finite_scores = scores[np.isfinite(scores["value"])]
    values, tolerances = finite_scores["value"], {}
    is_significant = finite_scores["significant"]
    for name, half_width in ((finite_scores["high"] - finite_scores["low"]) / 2).items():
        rule = TOLERANCE_RULES[name.partition("/")[0]]
        limit = rule.max_fraction * abs(float(values[name])) if is_significant[name] else np.inf
        tolerances[name] = np.fmax(min(rule.factor * half_width, limit), rule.minimum)
    significant_values = values[is_significant]
    magnitudes = significant_values.filter(regex="^effect/").abs().sort_values(ascending=False)
    return GateBaseline(
        protocol=protocol,
        pretrained=pretrained,
        scores={
            name: BaselineScore(value=round(value, 4), tolerance=round(tolerances[name], 4))
            for name, value in values.items()
        },
        signs={name: 1 if value > 0 else -1 for name, value in significant_values.items()},
        order=[
            (first, second)
            for first, second in combinations(magnitudes.index, 2)
            if magnitudes[first] - magnitudes[second]
            > np.hypot(tolerances[first], tolerances[second])
        ],
    )


def widen_baseline(baseline: GateBaseline, scores: pd.DataFrame) -> GateBaseline:
    """Relax `baseline` to admit `scores`, which are assumed to differ from it only by noise."""
    values = _get_finite_values(scores, baseline)
    # The negated comparisons keep the constraints of missing (NaN) scores.
    return GateBaseline(
        protocol=baseline.protocol,
        pretrained=baseline.pretrained,
        scores={
            name: BaselineScore(
                value=score.value,
                tolerance=round(
                    np.fmax(score.tolerance, WIDENING_FACTOR * abs(values[name] - score.value)), 4
                ),
            )
            for name, score in baseline.scores.items()
        },
        signs={name: sign for name, sign in baseline.signs.items() if not sign * values[name] <= 0},
        order=[
            (first, second)
            for first, second in baseline.order
            if not abs(values[first]) <= abs(values[second])
        ],
    )


def compare_to_baseline(
    baseline: GateBaseline, scores: pd.DataFrame, pretrained: bool, tolerances: Mapping[str, float]
) -> Iterator[GateCheck]:
    """Check the initial weights, and the scores' values, signs, order and direction.

    Args:
        baseline: The accepted scores.
        scores: The current scores. One that is missing or not finite fails.
        pretrained: Whether the current classifier started from pretrained weights.
        tolerances: Overrides, keyed by glob patterns such as `br/*`. The last match applies.
    """
    expected, actual = (
        "pretrained" if flag else "random" for flag in (baseline.pretrained, pretrained)
    )
    yield GateCheck("starting weights", expected == actual, f"were {expected}, are {actual}")
    values = _get_finite_values(scores, baseline)
    for name, accepted in baseline.scores.items():
        overrides = [value for pattern, value in tolerances.items() if fnmatchcase(name, pattern)]
        tolerance = overrides[-1] if overrides else accepted.tolerance
        change = values[name] - accepted.value
        actual = "missing" if np.isnan(change) else f"{values[name]:.3f} ({change:+z.3f})"
        detail = f"{accepted.value:.3f} to {actual}, allowed ±{tolerance:.3f}"
        tolerance_fraction = float(abs(change) / max(tolerance, MIN_TOLERANCE))
        yield GateCheck(name, tolerance_fraction <= 1, detail, tolerance_fraction)
    for name, sign in baseline.signs.items():
        detail = f"was {'positive' if sign > 0 else 'negative'}, is {values[name]:+.3f}"
        yield GateCheck(f"sign of {name}", bool(sign * values[name] > 0), detail)
    for first, second in baseline.order:
        first_size, second_size = abs(values[first]), abs(values[second])
        detail = f"their sizes are {first_size:.3f} and {second_size:.3f}"
        yield GateCheck(f"{first} outweighs {second}", bool(first_size > second_size), detail)
    # In a small cohort no single sign may be significant, but noise does not invert all of them.
    for kind in ("br", "effect"):
        accepted_values = {
            name: score.value
            for name, score in baseline.scores.items()
            if name.startswith(f"{kind}/")
        }
        if any(accepted_values.values()):
            before, after = (
                np.array(list(accepted_values.values())),
                values[list(accepted_values)].to_numpy(),
            )
            cosine = before @ after / (np.linalg.norm(before) * np.linalg.norm(after) or np.nan)
            detail = f"their cosine with the accepted ones is {cosine:+.2f}"
            yield GateCheck(f"direction of {kind}/*", bool(cosine > MIN_COSINE), detail)


def _get_finite_values(scores: pd.DataFrame, baseline: GateBaseline) -> pd.Series:
    """Return the value of each score that `baseline` names, or NaN if missing or infinite."""
    ordered_names = (name for pair in baseline.order for name in pair)
    names = list(dict.fromkeys([*baseline.scores, *baseline.signs, *ordered_names]))
    return scores["value"].reindex(names).replace([np.inf, -np.inf], np.nan)
