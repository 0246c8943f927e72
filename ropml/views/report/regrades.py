"""The labels that were changed in or after `ropml review`, and whether that biases the metrics."""

from ropml.cohort.regrades import count_regrades
from ropml.views.blocks import Notice, Section
from ropml.views.report.inputs import ReportInputs


def build_regrades_section(inputs: ReportInputs) -> Section | None:
    """Return None if a review led to no changed label."""
    evaluated_ids = inputs.tables["predictions"]["id"]
    counts = count_regrades(inputs.cohort, evaluated_ids)
    if not counts.total:
        return None
    finding = (
        f"{counts.test_after_model} of the {len(evaluated_ids)} {inputs.evaluation_term} labels "
        f"{'was' if counts.test_after_model == 1 else 'were'} changed after seeing the model."
    )
    alerts = []
    if counts.test_after_model:
        alerts.append(f"{finding} That biases the metrics, usually in the model's favour.")
    totals = (
        f"Labels changed by review: {counts.total} in all, and {counts.test} among the "
        f"{inputs.evaluation_term} photographs. A change counts as blind if the review app had not "
        "shown that reviewer the model's results for that photograph. A change in the sheet counts "
        "if it had shown them to anyone. The app cannot know what reviewers saw elsewhere, or "
        "whether the model's errors decided which photographs were reviewed."
    )
    return Section(
        "regrades", "Changed labels", [Notice(alerts[0]) if alerts else finding, totals], alerts
    )
