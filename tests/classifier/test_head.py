import keras
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

from ropml.classifier import head
from ropml.classifier.head import HeadSolver


def compute_weights(labels, rows):
    weights = np.zeros(len(labels))
    weights[rows] = compute_sample_weight("balanced", labels[rows])
    return weights


def fit_heads(pooled, labels, row_sets, penalty, device="cpu", **options):
    weight_sets = [compute_weights(labels, rows) for rows in row_sets]
    solver = HeadSolver(pooled, pooled.shape[1], device)
    return solver.fit(np.eye(labels.max() + 1)[labels], weight_sets, penalty, **options)


def test_head_solver_tolerates_tf32_products(monkeypatch):
    def round_to_tf32(array):
        return ((np.array(array, np.float32).view(np.uint32) + 0x1000) & 0xFFFFE000).view("float32")

    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    latent = rng.normal(size=(90, 1, 2)) + labels[:, None, None]
    pooled = np.float32(latent @ rng.normal(size=(2, 200)) + rng.normal(0, 0.05, (90, 1, 200)))

    def predict_probabilities():
        [(kernel, bias)] = fit_heads(pooled, labels, [np.arange(90)], 0.2, device="gpu")
        return softmax(pooled[:, 0] @ kernel + bias, axis=1)

    expected, matmul = predict_probabilities(), keras.ops.matmul
    monkeypatch.setattr(keras.ops, "matmul", lambda *xs: matmul(*map(round_to_tf32, xs)))
    assert predict_probabilities() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("class_count", "penalty"), [(2, 0.1), (3, 1), (3, 300)])
def test_head_solver_matches_scikit_learn_on_each_subset(class_count, penalty, monkeypatch):
    monkeypatch.setattr(head, "CHUNK_SIZE", 11)
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.geometric(0.6, 90) - 1, class_count - 1)  # unbalanced
    latent = rng.normal(size=(90, 2, 4)) + labels[:, None, None]
    pooled = np.float32(50 + latent @ rng.normal(size=(4, 30)) + rng.normal(0, 0.1, (90, 2, 30)))
    row_sets = np.arange(60), np.arange(30, 90), np.arange(14)  # the last: 28 by 30 features
    heads = fit_heads(pooled, labels, row_sets, penalty)
    for rows, (kernel, bias) in zip(row_sets, heads, strict=True):
        features = pooled[rows].reshape(-1, 30).astype(float)
        mean, scale = features.mean(0), features.std(0) + 0.1 * features.std(0).mean()
        regression = LogisticRegression(
            C=1 / (2 * penalty), class_weight="balanced", solver="newton-cg", tol=1e-10
        ).fit((features - mean) / scale, labels[rows].repeat(2))
        expected = regression.predict_proba((pooled[:, 0] - mean) / scale)
        assert softmax(pooled[:, 0] @ kernel + bias, axis=1) == pytest.approx(expected, abs=3e-3)


def test_ordinal_head_recovers_an_adjacent_category_model_from_soft_targets():
    pooled = np.float32(np.random.default_rng(0).normal(size=(200, 1, 3)))
    slopes, offsets = np.array([1.0, -2, 0]), np.array([0, 1, -0.5])
    targets = softmax(np.outer(pooled[:, 0] @ slopes, [0, 1, 2]) + offsets, axis=1)
    [(kernel, bias)] = HeadSolver(pooled, 1).fit(targets, [np.ones(200)], 1e-6, is_ordinal=True)
    assert np.diff(kernel) == pytest.approx(np.c_[slopes, slopes], abs=0.01)
    assert np.diff(bias) == pytest.approx(np.diff(offsets), abs=0.01)


def test_ordinal_head_has_one_axis_even_if_the_middle_class_differs_in_another():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    pooled = np.float32(np.c_[labels, labels == 1] + rng.normal(0, 0.5, (90, 2)))[:, None]
    for is_ordinal in (False, True):
        [(kernel, _)] = fit_heads(pooled, labels, [np.arange(90)], 1, is_ordinal=is_ordinal)
        assert np.allclose(np.diff(kernel, 2), 0, atol=1e-6) == is_ordinal
