"""The steps from the working frame to the grade, as ONNX nodes.

Weights and index tables come from applying ropml's own functions to identity inputs.
"""

import numpy as np
import onnx

from ropml.classifier.decision_rules import UNCERTAIN_OUTCOME, DecisionRules
from ropml.classifier.evaluation import compute_severity
from ropml.classifier.inputs import FUSED_MEASURES, InputSpec, augment_image
from ropml.classifier.saved import ModelCard
from ropml.export.graph_builder import Tensor, concatenate_tensors
from ropml.export.opencv_operations import resize_levels_by_area
from ropml.segmentation import WORKING_SIZE


def prepare_image(spec: InputSpec, inputs: dict[str, Tensor]) -> Tensor:
    """Return `to_network_batch` of `spec.prepare` as float32, without the batch axis."""
    parts = [resize_levels_by_area(inputs["photo"], spec.size)] if spec.reads_photo else []
    if spec.kind != "colour":
        vessel_map = inputs["vessel_map"].reshape(WORKING_SIZE, WORKING_SIZE, 1)
        parts.append(resize_levels_by_area(vessel_map, spec.size))
    if spec.reads_measures:
        parts.append(_encode_measures(inputs["measures"]).apply("Expand", (*spec.shape[:2], 1)))
    return concatenate_tensors(parts, axis=2).apply("Expand", spec.shape)


def predict_probabilities(network: onnx.ModelProto, card: ModelCard, image: Tensor) -> Tensor:
    """Return the softmax of the mean logits. The network's last layer holds the calibration."""
    size, count = card.input_size, card.test_time_augmentations
    pixel_indices = np.arange(size**2, dtype=np.int32).reshape(size, size)
    permutations = np.stack([augment_image(pixel_indices, index) for index in range(count)])
    logits = image.graph.apply_network(network, image.reshape(size**2, -1).take(permutations))
    return (logits.cast(np.float64).sum(0) / count).apply("Softmax")


def add_grade_outputs(probabilities: Tensor, card: ModelCard, rules: DecisionRules | None) -> None:
    """Output the columns of `build_prediction_table`, and of `rules.build_table`."""
    graph, class_count = probabilities.graph, len(card.classes)
    identity = np.eye(class_count)
    names = graph.to_tensor([*card.classes, UNCERTAIN_OUTCOME], object)
    class_index = probabilities.apply("ArgMax", dtype=np.int64, keepdims=0)
    graph.add_output("probabilities", probabilities, [class_count], "Calibrated, by class.")
    graph.add_output("predicted", names.take(class_index), [], "The most probable class.")
    graph.add_output(
        "flagged",
        probabilities >= card.thresholds,
        [class_count],
        "Whether each class's probability reaches its threshold.",
    )
    if card.ordered:
        severity = (probabilities * compute_severity(identity, card.classes)).sum(0)
        graph.add_output("severity", severity, [], "From 1 to 9.")
    if not rules:
        return
    points = rules.operating_points.values()
    memberships = [identity[point.class_indices].sum(0) for point in points]
    is_positive = (probabilities * memberships).sum(1) >= [point.threshold for point in points]
    graph.add_output("positive", is_positive, [len(points)], "The screening decision, by endpoint.")
    is_most_probable = graph.to_tensor(identity, bool).take(class_index)
    is_possible = (probabilities >= rules.conformal_thresholds) | is_most_probable
    graph.add_output(
        "possible_classes", is_possible, [class_count], "The conformal prediction set, by class."
    )
    is_certain = is_possible.cast(np.int64).sum(0) < 2
    outcome = names.take(is_certain.select(class_index, class_count))
    graph.add_output("outcome", outcome, [], f"The only possible class, or {UNCERTAIN_OUTCOME!r}.")


def _encode_measures(measures: Tensor) -> Tensor:
    """Return `MeasureEncoding.encode_value` of each of `FUSED_MEASURES`."""
    low, high, default = np.array(list(FUSED_MEASURES.values())).T
    values = measures.apply("IsNaN", dtype=bool).select(measures.graph.to_tensor(default), measures)
    levels = 255 * (values.clip(low, high) / low).apply("Log") / np.log(high / low)
    return levels.apply("Round").cast(np.float32)
