"""Comparing exported graphs, in ONNX Runtime, with ropml's own results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.evaluation import build_prediction_table
from ropml.classifier.saved import ModelCard
from ropml.cohort.store import get_image_path
from ropml.errors import CheckFailed
from ropml.export.graphs import collect_inputs
from ropml.images import read_mask, read_photo
from ropml.images.mirroring import mirror_image
from ropml.inference.measurement import measure_features
from ropml.inference.network_inputs import prepare_input
from ropml.inference.predictor import Predictor
from ropml.onnx_networks import create_session
from ropml.study import paths
from ropml.synthetic import draw_retina

PROBABILITY_TOLERANCE = 1e-4
# Other kernels than those for AVX2 may round differently, which changes a few pixels of a map.
CHANGED_PIXEL_TOLERANCE = 400  # a thousandth of the map
COMBINED_PROBABILITY_TOLERANCE = 1e-2
STUDY_PHOTO_COUNT = 4

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class ReferenceCase:
    """One photograph's values of all `INPUTS`, and the probabilities that ropml gives it."""

    inputs: Arrays
    probabilities: np.ndarray


def compute_reference_cases(predictor: Predictor, study: Path) -> list[ReferenceCase]:
    """Return a drawn retina, its mirror image, and then a few photographs if `study` has any."""
    cases = []
    for photo, mask in _iterate_photos(study, predictor.card.uses_masks):
        vessel_map = replace(predictor.segment_photo(photo, mask), problem="")
        if vessel_map.photo is not None:
            features = measure_features(vessel_map).features
            image = prepare_input(predictor.card.input_spec, vessel_map, features)
            (probabilities,) = predictor.predict_probabilities(image[None])
            cases.append(ReferenceCase(collect_inputs(vessel_map, features), probabilities))
    return cases


def load_graph(source: Path | bytes) -> Callable[[Arrays], Arrays]:
    """Return a function from `INPUTS` to a graph's outputs. Unused inputs are ignored."""
    session = create_session(source.read_bytes() if isinstance(source, Path) else source)
    output_names = [value.name for value in session.get_outputs()]

    def run_graph(inputs: Arrays) -> Arrays:
        feeds = {value.name: inputs[value.name] for value in session.get_inputs()}
        return dict(zip(output_names, session.run(None, feeds), strict=True))

    return run_graph


def verify_graph(
    path: Path, cases: Sequence[ReferenceCase], card: ModelCard, rules: DecisionRules | None
) -> dict[str, float]:
    """Return the largest `probability_difference` and `changed_pixel_count` that apply to `path`.

    Raises:
        CheckFailed: If one exceeds its tolerance, or a decision differs from ropml's for the
            graph's probabilities.
    """
    run_graph = load_graph(path)
    differences: dict[str, float] = {}

    def record_difference(name: str, value: float, limit: float) -> None:
        if not value <= limit:  # also for NaN
            raise CheckFailed(
                f"{path.name} differs from ropml: {name} is {value:.3g}, expected at most "
                f"{limit:g}. Nothing was exported."
            )
        differences[name] = max(differences.get(name, 0), value)

    for case in cases:
        outputs, tolerance = run_graph(case.inputs), PROBABILITY_TOLERANCE
        if "vessel_map" in outputs:
            tolerance = COMBINED_PROBABILITY_TOLERANCE
            count = int(np.count_nonzero(outputs["vessel_map"] != case.inputs["vessel_map"]))
            record_difference("changed_pixel_count", count, CHANGED_PIXEL_TOLERANCE)
        if "probabilities" in outputs:
            difference = float(np.abs(outputs["probabilities"] - case.probabilities).max())
            record_difference("probability_difference", difference, tolerance)
            _check_decisions(path, outputs, card, rules)
    return differences


def _check_decisions(
    path: Path, outputs: Arrays, card: ModelCard, rules: DecisionRules | None
) -> None:
    probabilities = outputs["probabilities"][None]
    row = build_prediction_table(probabilities, card.classes, card.ordered, card.thresholds).iloc[0]
    expected: dict[str, Any] = {
        "predicted": row["predicted"],
        "flagged": [row[f"flagged_{name}"] for name in card.classes],
    }
    if rules:
        expected["positive"] = rules.flag_endpoints(probabilities)[0].tolist()
        expected["possible_classes"] = rules.predict_sets(probabilities)[0].tolist()
        expected["outcome"] = rules.build_table(probabilities).at[0, "outcome"]
    is_equal = {name: outputs[name].tolist() == value for name, value in expected.items()}
    if card.ordered:
        is_equal["severity"] = np.isclose(outputs["severity"], row["severity"])
    if names := [name for name in is_equal if not is_equal[name]]:
        raise CheckFailed(f"{path.name} differs from ropml in {names}. Nothing was exported.")


def _iterate_photos(
    study: Path, uses_masks: bool
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    retina = draw_retina(tortuosity=0.5, dilation=0.5, seed=0)
    yield retina.photo, retina.vessels
    yield mirror_image(retina.photo), mirror_image(retina.vessels)
    source_directory = study / paths.SOURCE
    for path in sorted(source_directory.glob("photos/*.png"))[:STUDY_PHOTO_COUNT]:
        mask_path = get_image_path(source_directory, "masks", path.stem)
        yield read_photo(path), read_mask(mask_path) if uses_masks and mask_path.exists() else None
