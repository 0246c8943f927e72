"""Writing and verifying all files of an export."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ropml.api.grading import PhotoGrader
from ropml.api.study import Study
from ropml.classifier.saved import read_classifier_graph
from ropml.export import description
from ropml.export.graphs import build_graphs
from ropml.export.verification import compute_reference_cases, verify_graph
from ropml.files import compute_checksum
from ropml.inference.vessel_maps import SEGMENTER_FILE_NAME
from ropml.onnx_conversion import call_with_tensorflow
from ropml.segmentation.graphs import convert_networks, read_graphs
from ropml.study import paths
from ropml.study.tables import write_json


def write_export(study: Study, output_directory: Path) -> dict[str, Any]:
    """Write the graphs, an example, the model card and the manifest, and return the manifest.

    Raises:
        CheckFailed: If a graph's results differ from ropml's.
    """
    card = study.card
    grader = PhotoGrader(study.path, card.uses_masks)
    predictor = grader.predictor
    has_segmenter = card.input != "colour" and not card.uses_masks
    graphs = build_graphs(
        onnx.load_from_string(read_classifier_graph(study.path / paths.CLASSIFIER)),
        card,
        predictor.rules,
        _read_vessel_network(study.path) if has_segmenter else None,
        predictor.view_policy.mirror_equivariant,
    )
    cases, graph_entries = compute_reference_cases(predictor, study.path), {}
    for name, model in graphs.items():
        onnx.save_model(model, path := output_directory / name)
        graph_entries[name] = {
            "sha256": compute_checksum(path),
            **description.describe_interface(model.graph),
            "verification": {"photo_count": len(cases)}
            | verify_graph(path, cases, card, predictor.rules),
        }
    example: dict[str, Any] = {**cases[0].inputs, "probabilities": cases[0].probabilities}
    np.savez_compressed(output_directory / description.EXAMPLE_NAME, **example)
    manifest = description.build_manifest(grader, graph_entries, bool(study.find_stale_reason()))
    write_json(output_directory / description.MANIFEST_NAME, manifest)
    model_card = description.format_model_card(manifest, card, study.path)
    (output_directory / description.CARD_NAME).write_text(model_card, encoding="utf-8")
    return manifest


def _read_vessel_network(study_directory: Path) -> onnx.ModelProto:
    path = study_directory / paths.SEGMENTER / SEGMENTER_FILE_NAME
    graphs = read_graphs(path) or call_with_tensorflow(convert_networks, path)
    return onnx.load_from_string(graphs["vessels"])
