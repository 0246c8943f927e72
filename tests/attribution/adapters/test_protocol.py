"""The core of attribution depends only on `ModelAdapter`, and on no framework."""

import subprocess
import sys

import numpy as np

from ropml.attribution import analysis
from ropml.attribution.adapters import BatchResult


class LinearAdapter:
    """A NumPy implementation for logits that are `model` (a kernel) times the mean colour."""

    def __init__(self, model, sites, labels, shuffle_seed):
        self.model, self.sites = model, sites
        self.class_count, self.output_indices, self.is_exclusive = 3, [0, 1, 2], True

    def run_batch(self, images, with_gradients):
        colours = images.mean(axis=(1, 2))
        gradients = np.tile(self.model.T[:, None], (len(images), 1, 2, 1))
        return BatchResult(colours @ self.model, [colours], [gradients] if with_gradients else [])

    def validate_output_range(self):
        pass


def test_attribute_gives_equal_scores_through_a_numpy_adapter(arguments, monkeypatch):
    expected = analysis.attribute(**vars(arguments)).scores
    (arguments.model,) = arguments.model.get_weights()
    monkeypatch.setattr(analysis, "create_adapter", LinearAdapter)
    monkeypatch.setattr("ropml.attribution.fitting.hash_weights", lambda model: "")
    scores = analysis.attribute(**vars(arguments)).scores
    columns = ["effect", "effect_low", "p_value", "ubs", "tcav"]
    np.testing.assert_allclose(scores[columns], expected[columns], atol=1e-5)


def test_importing_attribution_loads_no_framework():
    script = "import sys, ropml.attribution; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jax", "keras", "tensorflow", "torch"} & set(modules)
