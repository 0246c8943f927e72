"""Reading and writing the decision rules of a study's model."""

from pathlib import Path

from pydantic import ValidationError

from ropml.classifier.decision_rules import DecisionRules
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.study import paths
from ropml.study.tables import read_sidecar, write_json


def write_decision_rules(rules: DecisionRules) -> None:
    """Store `rules` with the checksum of the classifier, for which alone they are valid."""
    checksum = compute_checksum(paths.CLASSIFIER)
    write_json(paths.DECISION_RULES, rules.model_dump() | {"classifier_sha256": checksum})


def read_decision_rules(study_directory: Path) -> DecisionRules | None:
    """Return the rules of the study's classifier, or None if it has none.

    An earlier study has no file, and an interrupted run can leave another classifier's.

    Raises:
        InputError: If the file is corrupt or has an unknown format.
    """
    if not (path := study_directory / paths.DECISION_RULES).exists():
        return None
    content = read_sidecar(path)
    if content.get("classifier_sha256") != compute_checksum(study_directory / paths.CLASSIFIER):
        return None
    try:
        return DecisionRules.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Run `dvc checkout` or `ropml run`.") from error
