"""Training targets from several graders' votes."""

import numpy as np
import pandas as pd

from ropml.cohort.grades import select_consensus


def compute_soft_labels(table: pd.DataFrame) -> np.ndarray:
    """Return the fraction of each image's votes for each class, of shape (row_count, class_count).

    An image without votes gets its one-hot `label`. So does one whose `label` is not the votes'
    consensus, since an adjudication or a regrade has then overruled them.

    Args:
        table: A categorical `label`, and class names in the columns `grader_1`, `grader_2`, ...
    """
    labels = table["label"].cat
    classes = list(labels.categories)
    targets = np.eye(len(classes))[labels.codes.to_numpy(int)]
    vote_rows = table.filter(regex=r"^grader_\d+$").to_numpy(object)
    for index, (label, cells) in enumerate(zip(table["label"], vote_rows, strict=True)):
        votes = [cell for cell in cells if isinstance(cell, str) and cell in classes]
        if label in select_consensus(votes, classes if labels.ordered else None):
            targets[index] = [votes.count(name) / len(votes) for name in classes]
    return targets
