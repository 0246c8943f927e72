"""A simulated editor and model, so that the true effects are known analytically."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from ropml.intervention import MeasureRange, analyze_responses
from ropml.intervention.design import SIGNS, plan_edits
from ropml.intervention.nuisances import NUISANCES

MEANS, DEVIATIONS = np.array([0.03, 5.0]), np.array([0.008, 0.7])
LIMITS = {"tortuosity": (0.25, 4), "dilation": (0.5, 2)}


def simulate_responses(
    model,
    photo_count=24,
    copy_count=1,
    delivery=((0.75, 0.1), (-0.2, 0.85)),
    noise=0.0,
    seed=0,
    classes=("normal", "plus"),
    is_detailed=True,
):
    """Return the arguments of `analyze_responses`.

    `model(z, edit, photo)` maps both signs in standard deviations to logits, or to one logit.
    `delivery[i][j]` is the change in sign j for one planned standard deviation of sign i. The signs
    correlate at 0.95, and each patient has `copy_count` identical photographs.
    """
    rng = np.random.default_rng(seed)
    scores = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], photo_count).clip(-2.5, 2.5)
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0, ddof=1)
    photos = pd.DataFrame(MEANS + DEVIATIONS * scores, columns=SIGNS)
    photos[list(NUISANCES)] = rng.normal(size=(photo_count, len(NUISANCES)))
    ranges = {name: MeasureRange.from_values(photos[name]) for name in photos}
    rows, logits = [], []
    for index, values in enumerate(photos.to_dict("records")):
        for edit in plan_edits(values, ranges, LIMITS, is_detailed, rng):
            factors = np.array([edit.curvature_factor, edit.width_factor])
            planned = (factors - 1) * [values[sign] for sign in SIGNS] / DEVIATIONS
            z = scores[index] + planned @ np.array(delivery)
            output = model(z, edit, index) + noise * rng.normal()
            logits.append([0, output] if np.ndim(output) == 0 else output)
            row = {"photo": index, **asdict(edit), "in_range": True, "problem": ""}
            if edit.is_measured:
                row |= dict(zip(SIGNS, MEANS + DEVIATIONS * z, strict=True))
            if edit.kind in ("original", "exposure", "colour"):
                row |= {
                    name: values[name] + edit.amount * (edit.kind == name) for name in NUISANCES
                }
            rows.append(row)
    photos = photos.assign(photo=photos.index, patient=photos.index, is_edited=True, problem="")
    edits = pd.DataFrame(rows)
    photos, edits = (
        pd.concat(
            [table.assign(photo=table["photo"] + copy * photo_count) for copy in range(copy_count)],
            ignore_index=True,
        )
        for table in (photos, edits)
    )
    return photos, edits, np.array(logits * copy_count, float), ranges, list(classes)


@pytest.fixture
def simulate():
    return simulate_responses


@pytest.fixture
def analyze():
    return lambda *arguments, **options: analyze_responses(
        *simulate_responses(*arguments, **options)
    )
