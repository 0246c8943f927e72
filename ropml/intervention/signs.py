"""The two signs' effects and their interaction.

The planned doses are instruments: the change in log-odds is divided by the measured change in both
signs, not by the planned one. So the unit is right even if the editor delivers less than it is
asked for, or moves the other sign too.
"""

from dataclasses import dataclass

import numpy as np

from ropml.intervention.design import JOINT, SHAM, SIGNS
from ropml.intervention.jackknife import Estimate, compute_jackknife_sums
from ropml.intervention.responses import Contrast, Responses

MIN_DELIVERED_FRACTION = 0.2  # of a planned dose; with less, an effect is undefined
# An edit of each sign is taken to mimic up to this fraction of the same dose of the other. Bending
# lengthens vessels, which adds area as widening does. Widening adds no curvature.
SIDE_EFFECT_FRACTIONS = np.array([[0.2], [0.08]])


@dataclass(frozen=True)
class SignEffects:
    """Arrays whose axis of signs is in the order of `SIGNS`. Effects are per standard deviation.

    Attributes:
        contrasts: For each sign, with both measures in standard deviations.
        replicates: The jackknife's effects, of shape (1 + patient_count, 2, class_count).
        photo_effects: Of shape (photo_count, 2, class_count).
        delivered_fractions: The measured dose over the planned one, of shape (2,).
        side_effects: The part of an effect that side effects could explain, (2, class_count).
    """

    contrasts: list[Contrast]
    replicates: np.ndarray
    photo_effects: np.ndarray
    delivered_fractions: np.ndarray
    side_effects: np.ndarray


def estimate_sign_effects(responses: Responses, standard_deviations: np.ndarray) -> SignEffects:
    """Solve, for each class, for the two effects that give the sums of both signs' contrasts."""
    contrasts = [responses.compute_contrast(sign, SIGNS) for sign in SIGNS]
    changes = np.stack([contrast.log_odds for contrast in contrasts], axis=1)
    # (photo_count, edited sign, measured sign)
    delivered = (
        np.stack([contrast.measures for contrast in contrasts], axis=1) / standard_deviations
    )
    planned = np.stack([contrast.doses for contrast in contrasts], axis=1)
    change_sums, delivered_sums, planned_sums = (
        compute_jackknife_sums(values, responses.patients)
        for values in (changes, delivered, planned)
    )
    diagonal_sums = np.diagonal(delivered_sums, axis1=1, axis2=2)
    delivered_fractions = diagonal_sums[0] / planned_sums[0]
    is_estimable = delivered_fractions >= MIN_DELIVERED_FRACTION
    # Each sign's slope, and the other measure's change per unit of its own.
    slopes = np.where(is_estimable[:, None], change_sums / diagonal_sums[..., None], 0)
    crosstalk = np.where(is_estimable.all(), delivered_sums[:, [0, 1], [1, 0]] / diagonal_sums, 0)
    replicates = slopes - crosstalk[..., None] * slopes[:, ::-1]
    replicates /= (1 - crosstalk.prod(axis=1))[:, None, None]
    corrections = slopes[0] - replicates[0]
    replicates[:, ~is_estimable] = np.nan

    diagonal_doses = np.diagonal(delivered, axis1=1, axis2=2)
    is_delivered = is_estimable & (diagonal_doses >= MIN_DELIVERED_FRACTION * planned)
    photo_effects = (
        changes / np.where(is_delivered, diagonal_doses, np.nan)[..., None] - corrections
    )
    # Absolute changes, since a middle class's slopes have opposite signs that cancel in the mean.
    magnitudes = np.nansum(np.abs(changes), axis=0) / diagonal_sums[0, :, None]
    side_effects = SIDE_EFFECT_FRACTIONS * np.where(is_estimable[:, None], magnitudes, 0)[::-1]
    # The correction is wrong for a model that, unlike the measure, does not confuse the signs.
    side_effects += np.abs(corrections)
    return SignEffects(contrasts, replicates, photo_effects, delivered_fractions, side_effects)


def estimate_interaction(responses: Responses, delivered_fractions: np.ndarray) -> Estimate:
    """Regress the joint edit's excess over the two single edits on the product of their doses."""
    edits = responses.edits
    excess = responses.get_log_odds(JOINT) + responses.get_log_odds(SHAM)
    joint_edits = edits[edits["kind"] == JOINT].set_index("photo")
    for sign, factor in zip(SIGNS, ("curvature_factor", "width_factor"), strict=True):
        is_match = (edits["kind"] == sign) & (
            edits[factor] == edits["photo"].map(joint_edits[factor])
        )
        excess -= responses.get_matching_log_odds(is_match.to_numpy())
    is_valid = np.isfinite(excess[:, 0]) & (delivered_fractions >= MIN_DELIVERED_FRACTION).all()
    products = np.where(is_valid, responses.get_column(JOINT, "dose"), np.nan)[:, None]
    products *= delivered_fractions.prod()
    numerators, denominators = (
        compute_jackknife_sums(values, responses.patients)
        for values in (excess * products, products**2)
    )
    return Estimate.from_replicates(numerators / denominators, responses.patients[is_valid])
