"""The exported graphs and their inputs. Each graph takes one photograph, without a batch axis."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ropml.api.notices import list_model_notices
from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.inputs import FUSED_MEASURES, InputKind
from ropml.classifier.saved import ModelCard
from ropml.export.classifier_graph import add_grade_outputs, predict_probabilities, prepare_image
from ropml.export.graph_builder import GraphBuilder, Tensor
from ropml.export.segmenter_graph import segment_vessels
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import WORKING_SIZE

CLASSIFIER_NAME, SEGMENTER_NAME = "classifier.onnx", "segmenter.onnx"
COMBINED_NAME = "combined.onnx"
MAP_SHAPE = (WORKING_SIZE, WORKING_SIZE)
# The element type, shape and description of each input.
INPUTS = {
    "photo": (np.uint8, (*MAP_SHAPE, 3), "RGB in the working frame, and 0 outside the retina."),
    "retina_mask": (bool, MAP_SHAPE, "True on the retina, in the working frame."),
    "is_mirrored": (bool, (), "Whether ropml would segment the photograph's mirror image."),
    "vessel_map": (np.uint8, MAP_SHAPE, "Vessel coverage from 0 to 255, in the working frame."),
    "measures": (
        np.float64,
        (len(FUSED_MEASURES),),
        f"{', '.join(FUSED_MEASURES)}; NaN if undefined.",
    ),
}
CLASSIFIER_INPUTS: dict[InputKind, list[str]] = {
    "vessels": ["vessel_map"],
    "colour": ["photo"],
    "fused": ["photo", "vessel_map", "measures"],
}
REFUSAL_NOTICE = (
    "The export has no quality or out-of-distribution check, so it also grades any input that "
    "ropml would refuse."
)


def build_graphs(
    classifier: onnx.ModelProto,
    card: ModelCard,
    rules: DecisionRules | None,
    vessel_network: onnx.ModelProto | None = None,
    mirror_equivariant: bool = False,
) -> dict[str, onnx.ModelProto]:
    """Return the graphs by file name.

    Args:
        classifier: Maps a batch of `card.input_spec` to calibrated logits.
        card: The classifier's.
        rules: Its screening and referral rules, if it has any.
        vessel_network: The U-Net, or None if no graph is to segment.
        mirror_equivariant: As in `ViewPolicy`.
    """
    input_names = CLASSIFIER_INPUTS[card.input]

    def add_classifier(inputs: dict[str, Tensor]) -> None:
        image = prepare_image(card.input_spec, inputs)
        add_grade_outputs(predict_probabilities(classifier, card, image), card, rules)

    builders = {CLASSIFIER_NAME: GraphBuilder()}
    add_classifier(_add_inputs(builders[CLASSIFIER_NAME], input_names))
    if vessel_network and card.input_spec.reads_measures:  # they are computed between the graphs
        builders[SEGMENTER_NAME] = GraphBuilder()
        _add_segmenter(builders[SEGMENTER_NAME], vessel_network, mirror_equivariant)
    elif vessel_network:
        builders[COMBINED_NAME] = GraphBuilder()
        vessel_map = _add_segmenter(builders[COMBINED_NAME], vessel_network, mirror_equivariant)
        add_classifier({"vessel_map": vessel_map})
    description = " ".join([*list_model_notices(card.trained_on), REFUSAL_NOTICE])
    return {name: builder.build_model(name, description) for name, builder in builders.items()}


def collect_inputs(vessel_map: VesselMap, features: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Return all of `INPUTS` for a photograph that ropml has segmented and measured."""
    values = {
        "photo": vessel_map.photo,
        "retina_mask": vessel_map.retina_mask,
        "is_mirrored": vessel_map.is_mirrored,
        "vessel_map": vessel_map.pixels,
        "measures": [features.get(name, np.nan) for name in FUSED_MEASURES],
    }
    return {name: np.asarray(value) for name, value in values.items()}


def _add_inputs(builder: GraphBuilder, names: Sequence[str]) -> dict[str, Tensor]:
    return {name: builder.add_input(name, *INPUTS[name]) for name in names}


def _add_segmenter(
    builder: GraphBuilder, network: onnx.ModelProto, mirror_equivariant: bool
) -> Tensor:
    inputs = _add_inputs(builder, ["photo", "retina_mask", *["is_mirrored"] * mirror_equivariant])
    vessel_map = segment_vessels(
        network, inputs["photo"], inputs["retina_mask"], inputs.get("is_mirrored")
    )
    builder.add_output("vessel_map", vessel_map, *INPUTS["vessel_map"][1:])
    return vessel_map
