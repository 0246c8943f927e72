"""The section on how well the classifier grades."""

from ropml.views.blocks import Section
from ropml.views.evaluation_blocks import build_evaluation_blocks
from ropml.views.report.inputs import ReportInputs


def build_performance_section(inputs: ReportInputs) -> Section:
    introduction = (
        "Each photograph was graded by a model that was tuned, trained and calibrated on the other "
        "folds' infants. The figures pool all folds; each fold's own are under “By eye, infant, "
        "subgroup or fold”."
        if inputs.is_cross_validated
        else "These results are from the test set, whose infants had no part in tuning, training "
        "or calibration."
    )
    blocks = build_evaluation_blocks(inputs.card, inputs.tables)
    return Section("performance", "Performance", [introduction, *blocks])
