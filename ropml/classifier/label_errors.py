"""Ranking images by the evidence against their labels."""

import numpy as np
import pandas as pd

from ropml.classifier.breakdown import select_votes

VOTE_ERROR_RATE = 0.2  # assumed for the label and for each vote, evenly over the other classes
UNIFORM_FRACTION = 0.01  # mixed into the model's probabilities, so that votes can outweigh them


def rank_label_errors(table: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    """Score each label by Bayes' rule, with the model as the prior and the votes as evidence.

    The label counts as one more vote. Without graders, the order is that of the label's
    probability.

    Args:
        table: A row per image, with id, patient, a categorical label, and any `grader_N` columns.
        probabilities: Shape (image_count, class_count), from models that never saw the patient.

    Returns:
        A row per image, most suspect first. `score` is the posterior probability of the other
        classes, and `suggested` the likeliest of them. `is_likely_error` is true where that class
        is likelier than the label.
    """
    classes = table["label"].cat.categories.to_numpy()
    class_count, votes = len(classes), select_votes(table).to_numpy(object)
    is_label = np.arange(class_count) == table["label"].cat.codes.to_numpy()[:, None]
    vote_counts = (votes[..., None] == classes).sum(1)
    likelihood_ratio = (1 - VOTE_ERROR_RATE) * (class_count - 1) / VOTE_ERROR_RATE
    priors = (1 - UNIFORM_FRACTION) * probabilities + UNIFORM_FRACTION / class_count
    posteriors = priors * likelihood_ratio ** (vote_counts + is_label)
    posteriors /= posteriors.sum(1, keepdims=True)
    alternatives = np.where(is_label, 0, posteriors)
    errors = table.filter(["id", "patient", "split", "label"]).assign(
        suggested=classes[alternatives.argmax(1)],
        score=alternatives.sum(1),
        is_likely_error=alternatives.max(1) > posteriors[is_label],
        votes=[
            ", ".join(f"{n} {name}" for name, n in zip(classes, counts, strict=True) if n)
            for counts in vote_counts
        ],
        predicted=classes[probabilities.argmax(1)],
        **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
    )
    errors = errors.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    errors.insert(0, "rank", errors.index + 1)
    return errors
