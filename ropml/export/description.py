"""An export's manifest and model card. They name no photograph, patient, user or path."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx

from ropml import __version__
from ropml.api.grading import PhotoGrader
from ropml.api.notices import list_model_notices
from ropml.classifier.saved import ModelCard
from ropml.export.graphs import CLASSIFIER_NAME, REFUSAL_NOTICE
from ropml.export.verification import PROBABILITY_TOLERANCE
from ropml.segmentation import WORKING_SIZE
from ropml.segmentation.frame import RIM_WIDTH
from ropml.study import paths
from ropml.study.staleness import find_stale_reason
from ropml.views.formatting import format_network
from ropml.views.markdown import escape_markdown

FORMAT, PRODUCER = 1, "ropml export"
MANIFEST_NAME, CARD_NAME, EXAMPLE_NAME = "export.json", "model_card.md", "example.npz"
REPORT_CARD = paths.REPORT / "model_card.md"
CALIBRATION = (
    "Temperature scaling with a bias, merged into the network's last layer. The probabilities are "
    "the softmax of the mean logits over the test-time augmentations."
)
USAGE = f"""```python
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("{CLASSIFIER_NAME}")
example = np.load("{EXAMPLE_NAME}")  # a drawn retina, with ropml's probabilities
inputs = {{value.name: example[value.name] for value in session.get_inputs()}}
probabilities, predicted = session.run(["probabilities", "predicted"], inputs)
assert abs(probabilities - example["probabilities"]).max() < {PROBABILITY_TOLERANCE}
```"""
ROUNDING_NOTICE = (
    "A graph that segments reproduces ropml's rounding with AVX2. On another kind of processor, a "
    "few pixels of the vessel map can differ, and so a probability by more than 1e-4."
)


def build_manifest(
    grader: PhotoGrader, graph_entries: Mapping[str, Any], is_stale: bool
) -> dict[str, Any]:
    """Return the content of export.json. `graph_entries` are by file name."""
    predictor, card = grader.predictor, grader.predictor.card
    stale_reason = "its study changed after training" if is_stale else None  # without any path
    notices = [*list_model_notices(card.trained_on, stale_reason), REFUSAL_NOTICE]
    return {
        "format": FORMAT,
        "producer": PRODUCER,
        "ropml_version": __version__,
        "model": grader.model_id,
        "notices": notices + [ROUNDING_NOTICE] * (len(graph_entries) > 1),
        "trained_on": card.trained_on,
        "network": _get_network_name(card),
        **card.model_dump(include={"classes", "ordered", "thresholds", "input", "input_size"}),
        "preprocessing": card.input_spec.description,
        "test_time_augmentations": card.test_time_augmentations,
        "calibration": CALIBRATION,
        "decision_rules": predictor.rules and predictor.rules.model_dump(exclude={"format"}),
        "views": asdict(predictor.view_policy),
        "graphs": dict(graph_entries),
        "external_steps": _list_external_steps(card, graph_entries),
    }


def describe_interface(graph: onnx.GraphProto) -> dict[str, Any]:
    """Return the `dtype`, `shape` and `description` of each of the `inputs` and `outputs`."""

    def describe_value(value: onnx.ValueInfoProto) -> dict[str, Any]:
        tensor_type = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type).name
        return {
            "dtype": "string" if dtype == "object" else dtype,
            "shape": [dimension.dim_value for dimension in tensor_type.shape.dim],
            "description": value.doc_string,
        }

    return {
        kind: {value.name: describe_value(value) for value in values}
        for kind, values in (("inputs", graph.input), ("outputs", graph.output))
    }


def format_model_card(manifest: Mapping[str, Any], card: ModelCard, study: Path) -> str:
    """Return the report's model card, followed by the description of the exported files."""
    rules = manifest["decision_rules"]
    lines = [
        _read_report_card(study, card),
        "## This export\n",
        *(f"- {notice}" for notice in manifest["notices"]),
        f"\nClasses, in order: {escape_markdown(', '.join(card.classes))}.",
    ]
    if rules:
        lines += [f"Endpoints, in order: {escape_markdown(', '.join(rules['operating_points']))}."]
    lines += [f"{MANIFEST_NAME} has the thresholds, and the differences from ropml.\n", USAGE]
    for file_name, entry in manifest["graphs"].items():
        lines += [f"\n### {file_name}\n", "| Kind | Name | Type | Shape | Meaning |"]
        lines += ["| --- " * 5 + "|"]
        lines += [
            f"| {kind[:-1]} | `{name}` | {' | '.join(map(str, value.values()))} |"
            for kind in ("inputs", "outputs")
            for name, value in entry[kind].items()
        ]
    lines += ["\n### Outside the graphs\n", *(f"- {step}" for step in manifest["external_steps"])]
    return "\n".join(lines) + "\n"


def _get_network_name(card: ModelCard) -> str:
    """A directory of weights loses its parents, which may name a person."""
    return PureWindowsPath(format_network(card.network)).name  # splits at both kinds of slash


def _read_report_card(study: Path, card: ModelCard) -> str:
    """Return the report's card if it describes this model, and otherwise one without metrics."""
    name = escape_markdown(_get_network_name(card))
    if (path := study / REPORT_CARD).exists() and not find_stale_reason(study, [paths.REPORT]):
        text = path.read_text(encoding="utf-8")
        if card.training_set[:16] in text:
            return text.replace(escape_markdown(format_network(card.network)), name)
    return (
        f"# Model card\n\n{name}, trained on {card.trained_on} photographs, for research on "
        "infants' retinal photographs. The study had no current report, so this card states no "
        "training data or performance. Export again after `ropml run`.\n"
    )


def _list_external_steps(card: ModelCard, graph_entries: Mapping[str, Any]) -> list[str]:
    input_names = {name for entry in graph_entries.values() for name in entry["inputs"]}
    steps = [
        "Decoding the file, setting its surround to black, and removing burned-in text.",
        "Finding the field of view, and resampling it to the working frame: the circle's bounding "
        f"box at {WORKING_SIZE} × {WORKING_SIZE} pixels, with 0 outside the retina and on a rim of "
        f"{RIM_WIDTH} pixels. Another method than ropml's gives other probabilities.",
    ]
    if "is_mirrored" in input_names:
        steps.append(
            "Setting `is_mirrored`: true if the de-identified photograph's intensity centroid is "
            "left of its centre. The other inputs are never mirrored."
        )
    if "vessel_map" in input_names and card.uses_masks:
        steps.append("Making the vessel mask as for the training set, and resampling it likewise.")
    if "measures" in input_names:
        steps.append("Computing `measures` from the photograph, its vessel map and its optic disc.")
    return [
        *steps,
        "Refusing an ungradable photograph: for its quality, its field of view, its posterior "
        "pole or its text.",
        "Refusing a photograph that is out of distribution. That check holds a value for each "
        "training photograph, so it is not exported.",
        "The optic disc, the vessel measures, the explanations and the second opinion.",
    ]
