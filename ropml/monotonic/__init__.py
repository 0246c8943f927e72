"""The monotonic network of Silva et al., with its rule, similar and opponent explanations."""

from ropml.monotonic.estimator import MonotonicClassifier, fit_together
from ropml.monotonic.explanations import Explanation, Neighbour, Rule, mean_scores

__all__ = ["Explanation", "MonotonicClassifier", "Neighbour", "Rule", "fit_together", "mean_scores"]
