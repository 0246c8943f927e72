"""Which photographs are edited, and by which doses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ropml.intervention.nuisances import NUISANCES
from ropml.intervention.ranges import MeasureRange

SIGN_MEASURES = {"tortuosity": "major_tortuosity", "dilation": "major_width"}
SIGNS = list(SIGN_MEASURES)
ORIGINAL, SHAM, JOINT, ERASED = "original", "sham", "both", "erased"
SIGN_DOSE_STEP, SIGN_DOSE_COUNT = 0.5, 4  # the step is in standard deviations
NUISANCE_DOSE_STEP, NUISANCE_DOSE_COUNT = 1.0, 2


@dataclass(frozen=True)
class Edit:
    """One planned version of a photograph.

    Attributes:
        kind: A sign, a nuisance, `ORIGINAL`, `SHAM`, `JOINT` or `ERASED`.
        dose: In standard deviations, or a nuisance's fixed amount. For `JOINT`, the product of
            the two signs' doses.
        amount: The argument of a nuisance's `apply`.
        curvature_factor: The vessel editor's argument.
        width_factor: The vessel editor's argument.
        is_measured: Whether the vessels are measured again after the edit.
    """

    kind: str
    dose: float = 0.0
    amount: float = 0.0
    curvature_factor: float = 1.0
    width_factor: float = 1.0
    is_measured: bool = False


def order_photos(patients: pd.Series, labels: pd.Series | None, seed: int) -> np.ndarray:
    """Return a random order of positions, each prefix of which is balanced by label.

    Within a label, every patient occurs once before any occurs twice.
    """
    strata = np.zeros(len(patients)) if labels is None else pd.factorize(labels)[0]
    table = pd.DataFrame({"patient": pd.factorize(patients)[0], "stratum": strata})
    table = table.sample(frac=1, random_state=np.random.default_rng(seed))
    for key in ("patient", "stratum"):
        table = table.iloc[np.argsort(table.groupby(key).cumcount().to_numpy(), kind="stable")]
    return table.index.to_numpy()


def plan_edits(
    values: Mapping[str, float],
    ranges: Mapping[str, MeasureRange],
    factor_limits: Mapping[str, tuple[float, float]],
    is_detailed: bool,
    rng: np.random.Generator,
) -> list[Edit]:
    """Plan the edits of one photograph.

    Args:
        values: Its measure of each sign and nuisance. A missing nuisance is not edited.
        ranges: The cohort's range of the same measures.
        factor_limits: The editor's limits, by sign.
        is_detailed: Whether to add the intermediate doses, the joint edit and the nuisances. The
            signs' effects and the test for shortcuts do not need them.
        rng: Chooses the joint edit's doses.
    """
    edits, joint_doses, joint_factors = [], [], {}
    is_sham_measured = False
    for sign, argument in zip(SIGNS, ("curvature_factor", "width_factor"), strict=True):
        value, (low, high) = values[sign], factor_limits[sign]
        limits = (low * value, high * value)
        if not (doses := ranges[sign].select_doses(value, SIGN_DOSE_STEP, SIGN_DOSE_COUNT, limits)):
            continue
        factors = {
            dose: float(np.clip(1 + dose * ranges[sign].sd / value, low, high)) for dose in doses
        }
        extremes = [min(doses[0], 0), max(doses[-1], 0)]
        is_sham_measured |= 0 in extremes
        edits += [
            Edit(sign, dose, is_measured=dose in extremes, **{argument: factor})
            for dose, factor in factors.items()
            if is_detailed or dose in extremes
        ]
        joint_doses.append(rng.choice([d for d in doses if abs(d) == max(map(abs, doses))]))
        joint_factors[argument] = factors[joint_doses[-1]]
    edits = [Edit(ORIGINAL), Edit(SHAM, is_measured=is_sham_measured), *edits, Edit(ERASED)]
    if not is_detailed:
        return edits
    if len(joint_doses) == len(SIGNS):
        edits.append(Edit(JOINT, float(np.prod(joint_doses)), is_measured=False, **joint_factors))
    for name, nuisance in NUISANCES.items():
        if np.isnan(value := values.get(name, np.nan)):
            continue
        if nuisance.doses:
            edits += [Edit(name, dose, dose) for dose in nuisance.doses]
        else:
            doses = ranges[name].select_doses(value, NUISANCE_DOSE_STEP, NUISANCE_DOSE_COUNT)
            edits += [Edit(name, dose, dose * ranges[name].sd) for dose in doses]
    return edits
