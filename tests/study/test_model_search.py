import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import cloudpickle
import keras
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from ropml.classifier import activation_cache
from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.inputs import FUSED_MEASURES, iterate_augmentations
from ropml.classifier.registry import BACKBONES
from ropml.cohort.store import get_image_path
from ropml.images import write_png
from ropml.runtime.fingerprints import PACKAGE_DIRECTORY
from ropml.runtime.workers import SCHEDULER_VARIABLE
from ropml.stages import tune
from ropml.study import paths, training_job
from ropml.study.datasets import get_weights_directory
from ropml.study.model_search import _select_first_folds, build_trial_tables, open_model_search
from ropml.study.protocol import read_out_of_fold_logits
from ropml.study.tables import read_json, write_json

CLASSES = ["normal", "pre-plus", "plus"]
LABELS, FOLDS = np.arange(36) % 3, np.arange(36) // 12


class ScalingBackbone:
    """Its one feature is the map's mean, times `factor`."""

    def __init__(self, factor):
        self.factor = factor

    def build_model(self, weights, class_count, seed, input_size):
        image = keras.Input((input_size, input_size, 3))
        features = keras.layers.Rescaling(self.factor)(image)
        return keras.Model(image, add_classification_head(features, class_count, seed))


class ConvolutionalBackbone:
    """Three seeded convolutions, of which `frozen_through: auto` trains the last."""

    def build_model(self, weights, class_count, seed, input_size):
        image = keras.Input((input_size, input_size, 3))
        features = keras.layers.Rescaling(1 / 255)(image)
        for index, filter_count in enumerate((4, 4, 8)):
            initializer = keras.initializers.HeNormal(index)
            features = keras.layers.Conv2D(
                filter_count, 3, 2, kernel_initializer=initializer, name=f"conv{index}"
            )(features)
        return keras.Model(image, add_classification_head(features, class_count, seed))

    def select_probe_layers(self, model):
        return ["conv0"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A study whose maps' brightness gives the class, with one network that ignores it."""
    monkeypatch.chdir(tmp_path)
    networks = {"constant": ScalingBackbone(0.0), "brightness": ScalingBackbone(1.0)}
    for name, backbone in networks.items():
        monkeypatch.setitem(BACKBONES, name, backbone)
        write_json(get_weights_directory(name) / "start.json", {"kind": "random"})
        np.savez(get_weights_directory(name) / "weights.npz")
    params = {
        "classifier": {"fine_tune": False, "views": 1, "input_size": 64, "ordinal": True},
        "tune": {"trials": 3, "networks": list(networks)},
    }
    paths.PARAMS.write_text(json.dumps(params))
    for index, label in enumerate(LABELS):
        write_png(paths.MAPS / f"{index}.png", np.full((64, 64), 80 * label + index, np.uint8))
    labels = pd.Categorical.from_codes(LABELS, CLASSES, ordered=True)
    return pd.DataFrame({"id": map(str, range(36)), "label": labels, "fold": FOLDS})


def test_select_finds_the_informative_network_and_restores_it(table):
    with open_model_search(table) as search:
        selection = search.select()
        recipe = search.restore(selection.to_json())
        restricted = search.select(candidate=search.candidates[0])
    assert (recipe.settings.network, restricted.settings.network) == ("brightness", "constant")
    assert recipe.hyperparameters == selection.hyperparameters
    severities = selection.logits[:, 2] - selection.logits[:, 0]
    assert severities[LABELS == 2].min() > severities[LABELS == 0].max()
    trials = build_trial_tables(selection.trials, selection.best_trial)["trials"]
    assert trials["network"].tolist()[:2] == ["constant", "brightness"]
    assert trials["learning_rate"].nunique() == 1  # a frozen network has none to search


def test_selection_and_weights_ignore_the_held_out_labels(table):
    def select_and_fit(labels):
        with open_model_search(table.assign(label=labels)) as search:
            selection = search.select(held_out=(1,))
            return selection.logits, *search.refit(selection).weights

    expected = select_and_fit(table["label"])
    actual = select_and_fit(table["label"].mask(FOLDS == 1, "plus"))
    assert np.array_equal(np.isnan(expected[0]).any(axis=1), FOLDS == 1)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def test_ordinal_setting_applies_only_to_ordered_classes(table):
    for is_ordered in (True, False):
        labels = table["label"].cat.set_categories(["pre-plus", "normal", "plus"], is_ordered)
        with open_model_search(table.assign(label=labels)) as search:
            kernel, _ = search.refit(search.select()).weights
        assert np.allclose(np.diff(kernel, 2), 0, atol=1e-7) == is_ordered


@pytest.fixture
def fused_table(table, monkeypatch):
    """The same study with photographs, a frozen fused model and a fine-tuned reference."""
    monkeypatch.setitem(BACKBONES, "inception_v1", ConvolutionalBackbone())
    write_json(get_weights_directory("inception_v1") / "start.json", {"kind": "random"})
    np.savez(get_weights_directory("inception_v1") / "weights.npz")
    classifier = {"fine_tune": False, "input": "fused", "views": 2, "test_time_augmentations": 2}
    search = {"trials": 2, "reference": True, "reference_learning_rates": 3}
    paths.PARAMS.write_text(json.dumps({"classifier": classifier | {"epochs": 1}, "tune": search}))
    rng, table = np.random.default_rng(0), table[::4]
    y, x = np.indices((240, 320))
    field = np.hypot(y - 120, x - 160)[..., None] < 110
    for image_id in table["id"]:
        photo = np.uint8(field * (rng.uniform(60, 160, 3) + x[..., None] / 4))
        write_png(get_image_path(paths.SOURCE, "photos", image_id), photo)
    table[["id"]].assign(is_mirrored=False).to_parquet(paths.SEGMENTATION)
    measures = {name: rng.uniform(*item[:2], len(table)) for name, item in FUSED_MEASURES.items()}
    table[["id"]].assign(**measures).to_parquet(paths.FEATURES)
    return table


def test_fused_model_reuses_the_references_pass_and_gets_its_own_features(fused_table, monkeypatch):
    pass_shapes, create_predictor = [], activation_cache._create_predictor

    def record_pass(network, inputs, *arguments):
        pass_shapes.append(inputs.shape[1:])
        return create_predictor(network, inputs, *arguments)

    monkeypatch.setattr(activation_cache, "_create_predictor", record_pass)
    with open_model_search(fused_table) as search:
        reference = search.select(reference=True)
        # Three heads per trial, three rates on the first fold, and the best one on the others.
        assert len(list(Path(".ropml").rglob("fold-*.npz"))) == 2 * 3 + 3 + 2
        job, _ = search._get_job(search.candidates[0])
    assert round(np.log10(reference.hyperparameters.learning_rate), 9) in (-6, -5, -4)
    with training_job.use_trainer(job) as trainer:
        backbone = keras.Model(trainer.model.input, trainer.head.input)
        expected = [
            backbone(np.float32(batch)) for batch in iterate_augmentations(job.inputs[:], 2)
        ]
        np.testing.assert_allclose(trainer.pooled, np.stack(expected, axis=1), atol=1e-4)
    assert pass_shapes == [(224, 224), (224, 224, 3)]


@pytest.mark.parametrize(
    ("patient_count", "expected"),
    [(1, [3, 0]), (2, [3, 0, 1]), (3, [3, 0, 1, 2]), (9, [3, 0, 1, 2])],
)
def test_select_first_folds_counts_the_patients_of_the_rarest_class(patient_count, expected):
    folds = np.repeat(range(4), 3)
    labels = pd.Categorical(np.where(folds == 3, "normal", np.tile(["normal", "plus", "plus"], 4)))
    table = pd.DataFrame({"fold": folds, "label": labels, "patient": folds})
    assert _select_first_folds(table, [3, 0, 1, 2], patient_count) == expected


def test_reference_patients_limits_only_the_references_validated_rows(fused_table):
    params = json.loads(paths.PARAMS.read_text())
    params["tune"] |= {"reference_patients": 2, "trials": 1}  # a fold has one of each class
    paths.PARAMS.write_text(json.dumps(params))
    table = fused_table.assign(split="train", patient=fused_table["id"])
    test_row = table[:1].assign(split="test", fold=-1, id="test", patient="test")
    pd.concat([table, test_row]).to_parquet(paths.USABLE)
    tune.run()
    rows, logits = read_out_of_fold_logits(table, paths.TUNING / "reference")
    assert (rows["fold"].tolist(), logits.shape) == ([0, 0, 0, 1, 1, 1], (6, 3))
    assert len(read_out_of_fold_logits(table, paths.TUNING)[0]) == len(table)


def test_job_key_and_activations_follow_each_source_of_the_input(fused_table):
    def get_keys(table=fused_table):
        with open_model_search(table) as search:
            job, _ = search._get_job(search.candidates[0])
        directories = [job.get_activation_directory(kind, "cpu") for kind in ("colour", "vessels")]
        return np.array([job.key, *directories])

    keys = [get_keys()]
    pd.read_parquet(paths.FEATURES).assign(major_width=3.0).to_parquet(paths.FEATURES)
    keys.append(get_keys())
    write_png(paths.MAPS / "4.png", np.zeros((64, 64), np.uint8))
    keys.append(get_keys())
    fused_table[["id"]].assign(is_mirrored=True).to_parquet(paths.SEGMENTATION)
    keys.append(get_keys())
    keys.append(get_keys(fused_table.assign(label=fused_table["label"].array[::-1])))
    has_changed = np.array(keys[1:]) != np.array(keys[:-1])
    assert has_changed.tolist() == [[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 0, 0]]


def prepare_worker(exit_directory):
    """Register the backbone. The first worker to fine-tune dies after that fit's first epoch."""
    from ropml.classifier import registry  # a global `BACKBONES` would be pickled as a copy
    from ropml.classifier.training import Trainer

    registry.BACKBONES["inception_v1"], train_epoch = ConvolutionalBackbone(), Trainer._train_epoch

    def train_and_exit_once(*arguments):
        loss = train_epoch(*arguments)
        with suppress(FileExistsError):
            exit_directory.mkdir()
            psutil.Process().kill()
        return loss

    Trainer._train_epoch = train_and_exit_once


def test_nested_tuning_on_dask_equals_local_tuning_although_a_worker_is_killed(
    fused_table, tmp_path_factory, monkeypatch
):
    def tune_and_refit():
        tune.run()
        with open_model_search(fused_table) as search:
            best = read_json(paths.TUNING / "fold-0" / "reference" / "best.json")
            weights = search.refit(search.restore(best, (0,), reference=True)).weights
        outputs = {path: path.read_bytes() for path in paths.TUNING.rglob("*.*")}
        return outputs, [array.tobytes() for array in weights]

    fused_table.assign(split="train", patient=fused_table["id"]).to_parquet(paths.USABLE)
    directories = [tmp_path_factory.mktemp("worker") for _ in range(2)]
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, processes=False, **options))
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0"]
        environment = os.environ | {"PYTHONPATH": str(PACKAGE_DIRECTORY.parent)}
        processes = [subprocess.Popen(command, cwd=cwd, env=environment) for cwd in directories]
        for process in processes:
            stack.callback(process.wait)
            stack.callback(process.kill)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        client.run(prepare_worker, Path("killed").absolute())
        with monkeypatch.context() as patch:
            patch.setenv(SCHEDULER_VARIABLE, cluster.scheduler_address)
            actual = tune_and_refit()
        assert sum(process.poll() is not None for process in processes) == 1
    assert not Path(".ropml/cache/activations").exists()  # nothing was trained in this process
    shutil.rmtree(".ropml")
    shutil.rmtree(paths.TUNING)
    assert actual == tune_and_refit()
