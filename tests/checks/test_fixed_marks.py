import numpy as np
import pytest
from scipy.stats import f_oneway

from ropml.checks.fixed_marks import compute_fixed_mark_score

LABELS = np.repeat([0, 1, 2], [50, 30, 10])
MAPS = np.random.default_rng(0).integers(0, 256, (90, 6, 6), np.uint8)


def test_fixed_mark_score_matches_one_way_anova():
    statistic = f_oneway(*(MAPS[label == LABELS].astype(float) for label in range(3))).statistic
    expected = (2 * statistic / (2 * statistic + 87)).max()
    assert compute_fixed_mark_score(np.array_split(MAPS, 4), LABELS) == pytest.approx(expected)
    assert expected < 0.2


def test_fixed_mark_score_finds_one_faint_pixel_and_ignores_a_constant_one():
    marked = MAPS.copy()
    marked[:, 0, 0] = 255
    assert compute_fixed_mark_score([marked], LABELS) < 0.2
    marked[:, 0, 0] = 3 * (LABELS == 2)
    assert compute_fixed_mark_score([marked], LABELS) == pytest.approx(1)
