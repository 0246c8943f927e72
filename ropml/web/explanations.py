"""The viewer's overlays, second opinion and edits for one photograph of an unblinded review."""

from typing import TYPE_CHECKING, Any

from ropml.cohort.store import get_image_path
from ropml.cohort.thumbnails import encode_thumbnail
from ropml.errors import InputError
from ropml.images import read_photo
from ropml.study import paths
from ropml.views.formatting import describe_concept
from ropml.web.catalogue import STUDY_SOURCE
from ropml.web.rendering import (
    draw_sensitivity_overlay,
    draw_vessel_overlay,
    encode_data_uri,
    locate_landmarks,
)
from ropml.web.review import Review

if TYPE_CHECKING:
    from ropml.inference.cases import CaseResult

NEIGHBOUR_KINDS = ("similar", "opponent")
TRAINED_CAVEAT = "From the final model, which was trained on this photograph."
SUBSTITUTE_CAVEAT = "From this fold's model with the final network. The prediction is from another."
MEASURES_CAVEAT = (
    "Relative to the map's mean. The model also takes vessel measures, whose part has no location "
    "and is not shown."
)
OTHER_MODEL_CAVEAT = "From the study's current model. The prediction is from another one."


def build_vessel_overlay(review: Review, key: str) -> dict[str, Any]:
    """Return the stored vessel map as a translucent `image`."""
    if (vessel_map := review.get_photo(key).read_vessel_map(review.get_row(key))) is None:
        raise InputError("No vessel map is stored for this photograph.")
    return {"image": encode_data_uri(draw_vessel_overlay(vessel_map))}


def build_landmarks(review: Review, key: str) -> dict[str, Any]:
    """Return the result of `locate_landmarks`."""
    row = review.get_row(key)
    if not (frame := review.get_photo(key).find_frame(row)):
        raise InputError("No retina was found in this photograph.")
    if "disc_x" not in row and row.get("has_disc") == "yes":  # earlier tables omit its position
        row |= _explain_row(review, row).vessel_map.to_row()
    return locate_landmarks(frame, row)


def build_sensitivity_overlay(review: Review, key: str, concept: str | None) -> dict[str, Any]:
    """Return the predicted class's sensitivity map for `concept`, or for the first concept."""
    row = review.get_row(key)
    result = _explain_row(review, row)
    assert result.classification and result.frame
    concepts = {item.name: item for item in result.concepts}
    selected = concepts.get(concept or "", result.concepts[0])
    if (class_name := row.get("predicted", "")) not in selected.sensitivity_maps:
        class_name = list(selected.sensitivity_maps)[-1]
    spec = review.get_service().card.input_spec
    overlay = draw_sensitivity_overlay(selected.compute_display_map(class_name, spec), result.frame)
    caveats = [_describe_model(review, row, result)]
    if spec.reads_measures:
        caveats.append(MEASURES_CAVEAT)
    return {
        "image": encode_data_uri(overlay),
        "class_name": class_name,
        "concept": selected.name,
        "is_encoded": bool(selected.is_encoded),
        "concepts": {name: describe_concept(name) for name in concepts},
        "caveat": " ".join(filter(None, caveats)),
    }


def build_opinion(review: Review, key: str) -> dict[str, Any]:
    """Return the second opinion: `predicted`, `rule`, `neighbours` and `caveat`, or nothing.

    A stored opinion is from a network that was not trained on the photograph, so it has priority.
    The loaded network adds its sentences only where it gives the same opinion.
    """
    row, service = review.get_row(key), review.service
    opinion = {"predicted": row.get("second_opinion"), "rule": row.get("rule"), "caveat": ""}
    neighbours: dict[str, dict[str, Any]] = {
        kind: {"key": row.get(kind), "sentence": ""} for kind in NEIGHBOUR_KINDS
    }
    computed = None
    if service and "problem" not in row:
        computed = service.predict_opinion(row, row.get("pseudonym"), _get_fold(row))
    if computed:
        explanation, rule = computed.explanation, str(computed.explanation.rule)
        is_missing = "rule" not in row and row["source"] == STUDY_SOURCE
        if is_missing:
            caveat = TRAINED_CAVEAT if row.get("split") == "train" else ""
            opinion = {"predicted": explanation.predicted, "rule": rule, "caveat": caveat}
        for kind in NEIGHBOUR_KINDS:
            neighbour = getattr(explanation, kind)
            if is_missing or (row.get("rule"), row.get(kind)) == (rule, neighbour.index):
                sentence = neighbour.format_sentence(f"training image {neighbour.index}")
                neighbours[kind] = {"key": neighbour.index, "sentence": sentence}
    if not opinion["rule"]:
        return {}
    for item in neighbours.values():
        item["is_in_gallery"] = bool(item["key"]) and item["key"] in review.gallery
        if item["is_in_gallery"]:  # `get_row` records an exposure, as its class is revealed
            item["name"] = review.get_row(item["key"])["name"]
    return opinion | {"neighbours": neighbours}


def render_neighbour(review: Review, image_id: str) -> bytes:
    """Return the thumbnail of a training photograph, which may be absent from the gallery."""
    source_directory = review.get_service().study_directory / paths.SOURCE
    return encode_thumbnail(read_photo(get_image_path(source_directory, "photos", image_id)))


def build_edit(
    review: Review, key: str, width_factor: float, curvature_factor: float
) -> dict[str, Any]:
    """Return the edited photograph and its grade."""
    row, service = review.get_row(key), review.get_service()
    path, fold = review.get_photo(key).find_verified_path(), _get_fold(row)
    edit = service.edit_photo(path, width_factor, curvature_factor, fold)
    return {
        "image": encode_data_uri(edit.pixels),
        "prediction": edit.prediction,
        "sham_prediction": edit.sham_prediction,
        "is_in_training_range": edit.is_in_training_range,
        "caveat": _describe_model(review, row, _explain_row(review, row)),
    }


def _get_fold(row: dict[str, Any]) -> int | None:
    """Under cross-validation, a photograph is explained by its fold's models."""
    return int(row["outer_fold"]) if "outer_fold" in row else None


def _explain_row(review: Review, row: dict[str, Any]) -> "CaseResult":
    path = review.get_photo(row["key"]).find_verified_path()
    return review.get_service().explain_photo(path, _get_fold(row))


def _describe_model(review: Review, row: dict[str, Any], result: "CaseResult") -> str:
    """Return a caveat if `result` is not from the model that gave the prediction in `row`."""
    service = review.get_service()
    if (fold := _get_fold(row)) is not None:
        return SUBSTITUTE_CAVEAT if service.has_substitute_classifier(fold) else ""
    if result.is_in_training_set:
        return TRAINED_CAVEAT
    model_id = service.grader.model_id
    return "" if row.get("model", model_id) == model_id else OTHER_MODEL_CAVEAT
