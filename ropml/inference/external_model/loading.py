"""Loading a model file, and converting its scores to logits."""

from pathlib import Path

import numpy as np
from scipy.special import logit

from ropml.attribution.adapters.base import MIN_COMPLEMENT
from ropml.errors import InputError
from ropml.inference.external_model.protocol import ModelFile, ModelScores
from ropml.runtime.process import import_keras

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
SUM_TOLERANCE = 5e-3  # of probabilities, which may be float16


def load_model_file(path: Path) -> ModelFile:
    """Load a Keras or ONNX file, or raise InputError."""
    if path.suffix.lower() == ".onnx":
        from ropml.inference.external_model.onnx_file import OnnxFile

        return OnnxFile(path)
    if path.suffix not in KERAS_SUFFIXES:
        raise InputError(
            f"--model must end in .keras, .h5 or .onnx; received {path}. Other formats, such as "
            "PyTorch's, can run code when loaded. Export the model with torch.onnx.export, or load "
            "it yourself and call ropml.attribute_by_intervention."
        )
    import_keras()
    from ropml.inference.external_model.keras_file import KerasFile

    return KerasFile(path)


def convert_to_logits(scores: ModelScores, declared_type: str | None) -> np.ndarray:
    """Return softmax logits of shape (image_count, class_count); not finite where saturated.

    Args:
        scores: The scores of all images, since their range decides what they are.
        declared_type: "logits", "probabilities", or None to decide from the model's graph.

    Raises:
        InputError: The scores' type is ambiguous, or contradicts `declared_type`.
    """
    values, output_type = scores.values.astype(float), scores.output_type
    is_single, finite_rows = values.shape[1] == 1, values[np.isfinite(values).all(axis=1)]
    has_unit_range = bool(((finite_rows >= 0) & (finite_rows <= 1)).all())
    sums_to_one = (
        not is_single and has_unit_range and np.allclose(finite_rows.sum(1), 1, atol=SUM_TOLERANCE)
    )
    are_probabilities = output_type.activation is None and (
        sums_to_one or output_type.is_inverted or declared_type == "probabilities"
    )
    if are_probabilities and not has_unit_range:
        raise InputError(
            f"The model's outputs range from {finite_rows.min():.3g} to {finite_rows.max():.3g}, "
            "so they are not probabilities. Check --output-type."
        )
    if not (is_single or output_type.is_exclusive or sums_to_one or declared_type == "logits"):
        raise InputError(
            f"The model's {values.shape[1]} outputs are independent sigmoids; expected mutually "
            "exclusive classes. If each output is one class, --output-type logits applies a "
            "softmax to their logits."
        )
    if are_probabilities:
        with np.errstate(divide="ignore"):
            values = np.log(values) if sums_to_one else _compute_log_odds(values)
    elif output_type.is_ambiguous and has_unit_range and declared_type is None:
        raise InputError(
            "Every output of the model lies in [0, 1], but none comes from a softmax or a sigmoid. "
            "Give --output-type logits or --output-type probabilities."
        )
    return np.hstack([-values, values]) / 2 if is_single else values


def _compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return np.where(1 - probabilities >= MIN_COMPLEMENT, logit(probabilities), np.inf)
