"""Planning edits of photographs, and estimating their effects from a model's responses."""

from ropml.intervention.analysis import analyze_responses
from ropml.intervention.log_odds import compute_log_odds
from ropml.intervention.ranges import MeasureRange
from ropml.intervention.result import Intervention

__all__ = ["Intervention", "MeasureRange", "analyze_responses", "compute_log_odds"]
