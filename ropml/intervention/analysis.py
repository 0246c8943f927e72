"""From a model's responses to the tables of an `Intervention`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from ropml.intervention.design import ORIGINAL, SIGNS
from ropml.intervention.jackknife import Estimate, compute_jackknife_sums
from ropml.intervention.log_odds import compute_log_odds
from ropml.intervention.nuisances import NUISANCES
from ropml.intervention.ranges import MeasureRange
from ropml.intervention.responses import Responses
from ropml.intervention.result import Intervention
from ropml.intervention.separation import assign_classes, estimate_separation
from ropml.intervention.signs import estimate_interaction, estimate_sign_effects

# An effect below this fraction of the standard deviation of the originals' log-odds, or below this
# many log-odds, is within what resampling and requantizing the pixels can cause.
NEGLIGIBLE_FRACTION, NEGLIGIBLE_LOG_ODDS = 0.05, 1e-4
NOT_FINITE = "logits not finite"

Columns = dict[str, Any]  # each value is a scalar, or has one entry per class


def analyze_responses(
    photos: pd.DataFrame,
    edits: pd.DataFrame,
    logits: np.ndarray,
    ranges: Mapping[str, MeasureRange],
    classes: Sequence[Any],
) -> Intervention:
    """Estimate all effects. One that the responses do not determine is NaN.

    Args:
        photos: One row per photograph, with `photo`, `patient`, `is_edited`, each sign's measure
            and optionally `label`.
        edits: One row per version of an edited photograph: `photo`, the fields of `Edit`,
            `in_range`, `problem`, and a column for each sign's and nuisance's measure.
        logits: Of shape (len(edits), len(classes)).
        ranges: The cohort's range of each sign's and nuisance's measure.
        classes: The class of each logit.
    """
    edited_photos, log_odds = photos[photos["is_edited"]], compute_log_odds(logits)
    responses = Responses(edited_photos, edits, log_odds)
    patients, photo_ids = responses.patients, edited_photos["photo"].to_numpy()
    sign_deviations = np.array([ranges[sign].sd for sign in SIGNS])
    spread = pd.DataFrame(responses.get_log_odds(ORIGINAL)).std().fillna(0).to_numpy()
    negligible = np.maximum(NEGLIGIBLE_FRACTION * spread, NEGLIGIBLE_LOG_ODDS)
    class_test_count = 1 if len(classes) == 2 else len(classes)  # two classes mirror each other
    is_member = assign_classes(responses)
    if "label" in edited_photos:
        is_member = np.column_stack([edited_photos["label"] == name for name in classes])

    def build_table(rows: Iterable[Columns]) -> pd.DataFrame:
        return pd.concat([pd.DataFrame(row) for row in rows], ignore_index=True)

    def describe_effect(estimate: Estimate, bound: np.ndarray, concept_count: int) -> Columns:
        return {
            "label": list(classes),
            **estimate.build_columns("effect", bound),
            "p_value": estimate.compute_p_values(bound, concept_count * class_test_count),
            "standard_error": estimate.standard_error,
            "bias_bound": bound,
            "photo_count": estimate.photo_count,
            "patient_count": estimate.patient_count,
        }

    with np.errstate(divide="ignore", invalid="ignore"):
        signs = estimate_sign_effects(responses, sign_deviations)
        photo_effects = dict(zip(SIGNS, signs.photo_effects.swapaxes(0, 1), strict=True))
        delivered_fractions = dict(zip(SIGNS, signs.delivered_fractions, strict=True))
        effects = build_table(
            {
                "concept": sign,
                **describe_effect(
                    Estimate.from_replicates(
                        signs.replicates[:, index], patients[signs.contrasts[index].is_valid]
                    ),
                    np.hypot(signs.side_effects[index], negligible),
                    len(SIGNS),
                ),
                "delivered_fraction": delivered_fractions[sign],
            }
            for index, sign in enumerate(SIGNS)
        )
        interaction = describe_effect(
            estimate_interaction(responses, signs.delivered_fractions),
            np.hypot(signs.side_effects.sum(axis=0), negligible),
            1,
        )
        nuisance_rows = []
        for name, nuisance in NUISANCES.items():
            estimate, photo_effects[name] = _estimate_nuisance(responses, name, ranges[name].sd)
            columns = describe_effect(estimate, negligible, len(NUISANCES))
            nuisance_rows.append({"concept": name, **columns, "unit": nuisance.unit})
        measures = edited_photos[SIGNS].to_numpy(float) / sign_deviations
        separation = build_table(
            {"quantity": name, "label": list(classes), **estimate.build_columns("fraction")}
            for name, estimate in estimate_separation(
                responses, is_member, measures, signs.replicates
            )
        )
        dose_response = build_table(
            {"concept": concept, "label": list(classes), **columns}
            for concept in [*SIGNS, *NUISANCES]
            for columns in _estimate_curve(responses, concept, delivered_fractions.get(concept, 1))
        )
    problems = edits["problem"].where(np.isfinite(log_odds).all(axis=1), NOT_FINITE)
    log_odds_columns = {f"log_odds_{name}": log_odds[:, i] for i, name in enumerate(classes)}
    return Intervention(
        effects=effects,
        dose_response=dose_response[dose_response["photo_count"] > 0].reset_index(drop=True),
        photo_effects=build_table(
            {"photo": photo_ids, "concept": concept, "label": name, "effect": values[:, index]}
            for concept, values in photo_effects.items()
            for index, name in enumerate(classes)
        ),
        interaction=build_table([interaction]),
        nuisances=build_table(nuisance_rows),
        separation=separation,
        ranges=pd.DataFrame({"concept": name, **asdict(value)} for name, value in ranges.items()),
        photos=photos,
        edits=edits.assign(problem=problems, **log_odds_columns),
    )


def _estimate_nuisance(responses: Responses, name: str, sd: float) -> tuple[Estimate, np.ndarray]:
    """Return the mean effect and each photograph's, per SD or at the strongest fixed dose."""
    if fixed_doses := NUISANCES[name].doses:
        changes = responses.get_log_odds(name, fixed_doses[-1]) - responses.get_log_odds(ORIGINAL)
        doses = np.where(np.isfinite(changes[:, :1]), 1.0, np.nan)
    else:
        contrast = responses.compute_contrast(name, [name])
        changes, doses = (
            contrast.log_odds,
            np.where(contrast.measures > 0, contrast.measures, np.nan) / sd,
        )
    return _estimate_ratio(responses, changes, doses), changes / doses


def _estimate_curve(
    responses: Responses, concept: str, delivered_fraction: float
) -> Iterator[Columns]:
    """Yield the mean change from the control at each dose of `concept`, including 0."""
    edits = responses.edits[responses.edits["kind"] == concept]
    control = responses.get_log_odds(responses.get_control(concept))
    for dose in sorted({0.0, *edits["dose"]}):
        changes = (responses.get_log_odds(concept, dose) if dose else control) - control
        weights = np.where(np.isfinite(changes[:, :1]) & (len(edits) > 0), 1.0, np.nan)
        estimate = _estimate_ratio(responses, changes, weights)
        yield {
            "dose": dose,
            "delivered_dose": dose * delivered_fraction,
            **estimate.build_columns("change"),
            "photo_count": estimate.photo_count,
            "out_of_range_count": int((~edits["in_range"][edits["dose"] == dose]).sum()),
        }


def _estimate_ratio(responses: Responses, changes: np.ndarray, doses: np.ndarray) -> Estimate:
    """Divide the sum of `changes` by that of `doses` (photo_count, 1), where those are finite."""
    is_valid = np.isfinite(doses)
    numerators, denominators = (
        compute_jackknife_sums(values * is_valid, responses.patients) for values in (changes, doses)
    )
    return Estimate.from_replicates(numerators / denominators, responses.patients[is_valid[:, 0]])
