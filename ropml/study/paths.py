"""The paths of a study's files, relative to its root directory."""

import os
from pathlib import Path

WEIGHTS = Path("weights")
VERSION = Path("ropml.version")

SOURCE = Path("data/source")
INITIAL_WEIGHTS = Path("data/start")
COHORT = Path("data/cohort.parquet")
MAPS = Path("data/maps")
SEGMENTATION = Path("data/segmentation.parquet")
FEATURES = Path("data/features.parquet")
USABLE = Path("data/usable.parquet")

# Everything that `ropml predict` needs.
SEGMENTER = Path("model/segmenter")
CLASSIFIER = Path("model/classifier.keras")
MODEL_CARD = Path("model/classifier.json")
CONCEPTS = Path("model/concepts")
OPINION_MODEL = Path("model/opinion")
DISTRIBUTION = Path("model/distribution.json")  # a study from 0.1.0 has none
DECISION_RULES = Path("model/decision_rules.json")  # likewise
OPTIONAL_MODEL = (DISTRIBUTION, DECISION_RULES)
MODEL = (SEGMENTER, CLASSIFIER, MODEL_CARD, CONCEPTS, OPINION_MODEL, *OPTIONAL_MODEL)

CHECKS = Path("results/checks")
SCREENING = Path("results/screening")
RANKING = Path("results/ranking")
TUNING = Path("results/tuning")
EVALUATION = Path("results/evaluation")
ATTRIBUTION = Path("results/attribution")
INTERVENTION = Path("results/intervention")
OPINION = Path("results/opinion")
RESULTS = (CHECKS, SCREENING, RANKING, OPINION, TUNING, EVALUATION, ATTRIBUTION, INTERVENTION)
EVALUATED_MODELS = Path("results/models")  # the outer folds' classifiers, and the reference

REPORT = Path("report")
EXTERNAL_VALIDATION = Path("outside")

PARAMS = Path("params.yaml")
PRIVATE = Path(".ropml")


def get_study_root() -> Path:
    """Return the study's root, even in the temporary copy that `dvc exp run --temp` runs in."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def resolve_setting_path(setting: str) -> Path:
    """Resolve a path from params.yaml. An experiment's copy has only versioned files."""
    path = Path(setting).expanduser()
    return path if path.exists() else get_study_root() / path
