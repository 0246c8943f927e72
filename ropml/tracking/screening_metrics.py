"""Selecting the screening, referral and grader results that a run logs as metrics."""

from collections.abc import Mapping

import pandas as pd

from ropml.classifier.breakdown import IMAGE_SCOPE, INFANT_SCOPE
from ropml.study.evaluation import BIRTH_SCOPE_PREFIX

SCREENING_TABLES = ("endpoints", "operating_points", "referral", "non_inferiority")


def select_screening_metrics(results: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return rows with the columns metric, label and value, by the prefix of their names."""
    endpoints, referral = results["endpoints"], results["referral"]
    scopes, is_auc = endpoints["scope"], endpoints["metric"] == "auc"
    error_count = results["label_errors"]["is_likely_error"].sum()
    groups = {
        "test_screening": endpoints[scopes == IMAGE_SCOPE],
        "test_infants": endpoints[(scopes == INFANT_SCOPE) & is_auc],
        "test_birth": endpoints[scopes.str.startswith(BIRTH_SCOPE_PREFIX) & is_auc],
        "test_referral": referral[referral["label"] == ""],
        "labels": pd.DataFrame({"metric": ["likely_errors"], "label": "", "value": error_count}),
    }
    if "non_inferiority" in results:
        pooled = results["non_inferiority"].head(1).rename(columns={"value": "kappa_difference"})
        columns = ["kappa_difference", "p_value"]
        groups["test_graders"] = pooled[columns].melt(var_name="metric").assign(label="")
    return groups
