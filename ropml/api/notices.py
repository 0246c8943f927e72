"""The caveats that accompany a model's results outside its study."""

from ropml.checks.cautions import SYNTHETIC_NOTICES

RESEARCH_NOTICE = "Research software, not a medical device."


def list_model_notices(trained_on: str, stale_reason: str | None = None) -> list[str]:
    """Return sentences for `ModelCard.trained_on` and a result of `find_stale_reason`."""
    stale_notice = stale_reason and f"The model is out of date: {stale_reason}."
    return list(filter(None, [RESEARCH_NOTICE, SYNTHETIC_NOTICES.get(trained_on), stale_notice]))
