"""Resolve and store the initial weights, so that a wrong setting fails before any slow stage."""

import numpy as np

from ropml.classifier.architecture import INPUT_SIZE
from ropml.classifier.inputs import InputSpec
from ropml.classifier.registry import build_network, is_hugging_face_name, load_initial_weights
from ropml.classifier.settings import (
    ClassifierSettings,
    TuneSettings,
    get_reference,
    list_candidates,
)
from ropml.cohort import read_imported
from ropml.runtime.process import import_keras
from ropml.study import paths
from ropml.study.datasets import get_weights_directory
from ropml.study.paths import resolve_setting_path
from ropml.study.settings import read_section
from ropml.study.tables import write_json


def run() -> None:
    classifier = read_section("classifier", ClassifierSettings)
    tune = read_section("tune", TuneSettings)
    models = [get_reference(classifier, tune), *list_candidates(classifier, tune)]
    for settings in {settings.network: settings for settings in models if settings}.values():
        _store_weights(settings.network, settings.weights, settings.input_size)


def _store_weights(network: str, weights: str, input_size: int) -> None:
    name = network
    if is_hugging_face_name(name) and resolve_setting_path(name).is_dir():
        name = str(resolve_setting_path(name))
    source = weights if weights in ("auto", "imagenet", "random") else resolve_setting_path(weights)
    prefers_random = weights == "auto" and read_imported(paths.SOURCE).synthetic
    arrays, provenance = load_initial_weights(name, source, prefers_random)
    if is_hugging_face_name(name) or input_size != INPUT_SIZE:
        import_keras()
        # Only building reveals an unsupported architecture or size.
        build_network(name, arrays, 2, 0, spec=InputSpec(size=input_size))
    directory = get_weights_directory(network)
    write_json(directory / "start.json", provenance.model_dump())
    np.savez(directory / "weights.npz", allow_pickle=False, **arrays)
