import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ropml.segmentation import patches
from ropml.segmentation.scores import compute_centreline_f1, compute_dice, compute_icc
from ropml.segmentation.splitting import assign_splits
from ropml.segmentation.strokes import compute_stroke_labels
from ropml.segmentation.vessel_overlays import sample_overlay


def test_scores_match_reference_values():
    line = np.zeros((100, 500), bool)
    line[50, 100:300] = True
    assert compute_dice(line, np.roll(line, 50, axis=1)) == 0.75
    assert compute_centreline_f1(line, np.roll(line, 4, axis=0)) == 1
    assert compute_centreline_f1(line, np.roll(line, 5, axis=0)) == 0
    assert compute_centreline_f1(line | np.roll(line, 20, axis=0), line) == pytest.approx(2 / 3)
    # Shrout and Fleiss (1979), whose ICC(2,1) for these ratings is 0.29.
    ratings = [[9, 6, 8, 7, 10, 6], [2, 1, 4, 1, 5, 2], [5, 3, 6, 2, 6, 4], [8, 2, 8, 6, 9, 7]]
    assert compute_icc(np.transpose(ratings)) == pytest.approx(0.29, abs=0.005)


def test_compute_stroke_labels_marks_the_ridge_of_an_offset_stroke():
    green = np.tile(-4 * np.exp(-((np.arange(80, dtype=np.float32) - 40) ** 2) / 4), (80, 1))
    strokes = np.zeros((80, 80), bool)
    strokes[:, 37:48] = True
    target, weight = compute_stroke_labels(green, strokes)
    assert np.flatnonzero(target[40]).tolist() == [40]
    assert weight[40, 39:42].tolist() == [0, 1, 0]
    assert weight[40, :37].all() and weight[40, 49:].all()


@given(st.integers(0, 10**6))
def test_sample_vessel_patch_keeps_target_and_image_aligned(seed):
    bars = (np.indices((200, 200))[1] // 12 % 2).astype(np.float32)
    example = np.dstack([160 - 60 * bars] * 3 + [bars, 0 * bars] + [np.ones_like(bars)] * 2)
    views = patches.sample_vessel_patch(example, np.random.default_rng(seed))
    np.testing.assert_array_equal(views[0, ..., 3:], views[1, ..., 3:])
    for view, max_correlation in zip(views, (-0.9, -0.6), strict=True):
        weighted_pixels = view[view[..., patches.WEIGHT_CHANNEL] == 1]
        assert np.corrcoef(weighted_pixels[:, 1], weighted_pixels[:, 3])[0, 1] < max_correlation


@given(st.integers(0, 10**6))
def test_overlay_darkens_the_pixels_that_it_labels(seed):
    transmission, coverage, ridge = sample_overlay(112, np.random.default_rng(seed))
    assume(coverage.sum() > 100)
    assert np.corrcoef(transmission[..., 1].ravel(), coverage.ravel())[0, 1] < -0.6
    assert coverage[ridge > 0.95].min() > 0.8


def test_paired_loss_penalizes_disagreement_on_unlabelled_pixels():
    from ropml.segmentation.network import CONSISTENCY_WEIGHT, _compute_paired_loss

    unlabelled = np.zeros((2, 10, 10, 4), np.float32)
    logits = np.full((2, 10, 10, 2), 30, np.float32)
    assert float(_compute_paired_loss(unlabelled, logits)) == 0
    logits[1] = -30  # squared error 100, over a magnitude of 100 plus 1
    loss = float(_compute_paired_loss(unlabelled, logits))
    assert loss == pytest.approx(CONSISTENCY_WEIGHT * 100 / 101)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 20)), min_size=1), st.integers(0))
def test_assign_splits_respects_groups_and_held_out_sources(rows, seed):
    table = pd.DataFrame(rows, columns=["source", "group"]).eval("held_out = source == 'c'")
    splits = assign_splits(table, 0.2, 0.2, seed)
    assert (splits.groupby(table.group).nunique() == 1).all()
    assert (splits[table.held_out] == "test").all()
