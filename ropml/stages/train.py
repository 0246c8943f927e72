"""Train each model that `tune` selected, and calibrate it on its out-of-fold logits."""

from itertools import product
from pathlib import Path

import pandas as pd

from ropml.classifier.calibration import Calibration
from ropml.classifier.registry import build_network
from ropml.classifier.saved import ModelCard, embed_classifier_graph, save_classifier
from ropml.classifier.settings import ClassifierSettings
from ropml.cohort import read_imported
from ropml.runtime.process import import_keras
from ropml.study import paths
from ropml.study.datasets import compute_training_hash, read_initial_weights
from ropml.study.model_search import open_model_search
from ropml.study.protocol import EXPLAINED, REFERENCE, list_model_splits, read_out_of_fold_logits
from ropml.study.tables import read_json, read_sidecar, write_json
from ropml.study.training_job import FittedModel


def run() -> None:
    splits, saved_paths = list_model_splits(pd.read_parquet(paths.USABLE)), []
    with open_model_search(splits[-1].training_set) as search:
        # Roles vary slowest, since a worker keeps only its latest networks' compiled graphs.
        for role, split in product((REFERENCE, EXPLAINED, ""), splits):
            directory = split.tuning_directory / role
            if directory.exists():
                best = read_json(directory / "best.json")
                recipe = search.restore(best, split.held_out, reference=role == REFERENCE)
                path = split.get_model_path(role) if role else split.classifier_path
                fitted = search.refit(recipe)
                _save_model(fitted, recipe.settings, split.training_set, directory, path)
                saved_paths.append(path.as_posix())
    write_json(paths.EVALUATED_MODELS / "models.json", saved_paths)  # DVC warns of an empty output


def _save_model(
    fitted: FittedModel,
    settings: ClassifierSettings,
    training_set: pd.DataFrame,
    tuning_directory: Path,
    path: Path,
) -> None:
    """Calibrate on the out-of-fold logits in `tuning_directory`, and save with a card."""
    import_keras()
    weights, device, precision = fitted
    rows, logits = read_out_of_fold_logits(training_set, tuning_directory)
    # The calibration is merged into the last layer, so the saved model outputs calibrated logits.
    calibration = Calibration.fit(logits, rows["label"].cat.codes.to_numpy(int))
    *backbone_weights, kernel, bias = weights
    arrays, initial_weights = read_initial_weights(settings.network)
    spec = settings.input_spec
    model = build_network(settings.network, arrays, logits.shape[1], settings.start_seed, spec=spec)
    model.set_weights(
        [
            *backbone_weights,
            calibration.scale * kernel,
            calibration.scale * bias + calibration.shift,
        ]
    )
    cohort = read_imported(paths.SOURCE)
    card = ModelCard(
        network=settings.network,
        input=spec.kind,
        input_size=spec.size,
        test_time_augmentations=settings.test_time_augmentations,
        preprocessing=spec.description,
        classes=list(training_set["label"].cat.categories),
        ordered=training_set["label"].cat.ordered,
        synthetic=cohort.origin != "real",
        semi_synthetic=cohort.semi_synthetic,
        training_set=compute_training_hash(training_set),
        start=initial_weights,
        segmenter_sha256=read_sidecar(paths.SEGMENTER / "segmenter.json")["sha256"],
        device=device,
        precision=precision,
        thresholds=calibration.thresholds.tolist(),
    )
    save_classifier(model, card, path)
    embed_classifier_graph(path)
