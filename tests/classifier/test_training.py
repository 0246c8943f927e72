import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ropml.classifier import activation_cache, training
from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.feeding import DeviceFeed, HostFeed
from ropml.classifier.inputs import to_network_batch
from ropml.classifier.settings import ClassifierSettings, Hyperparameters
from ropml.classifier.training import Trainer

HYPERPARAMETERS = Hyperparameters(learning_rate=1e-2, head_penalty=1, label_smoothing=0)
LABELS = np.arange(24) % 2
DENSITIES = 0.2 + 0.3 * LABELS[:, None, None]
MAPS = np.uint8(255 * (np.random.default_rng(0).random((24, 8, 8)) < DENSITIES))
FOLDS = np.arange(24) // 8
FOLD, VALIDATION_ROWS = 2, np.arange(16, 24)


def create_trainer(
    cache_directory, precision="float32", dropout=0.2, device="cpu", max_device_bytes=0, **settings
):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    image = keras.Input((8, 8, 3))
    x = keras.layers.Conv2D(4, 3, activation="relu", name="first")(image / 255)
    x = keras.layers.Conv2D(4, 3, name="second")(x)
    model = keras.Model(
        image, add_classification_head(keras.layers.Dropout(dropout, dtype="float32")(x), 2, 0)
    )
    keras.config.set_dtype_policy("float32")
    settings = ClassifierSettings(**{"frozen_through": "first", "batch_size": 8} | settings)
    return Trainer(model, MAPS, LABELS, FOLDS, settings, cache_directory, device, max_device_bytes)


def test_fit_on_cached_activations_updates_only_unfrozen_layers(tmp_path):
    trainer = create_trainer(tmp_path)
    initial_kernels = {
        name: trainer.model.get_layer(name).kernel.numpy() for name in ("first", "second")
    }
    history = trainer.fit(FOLD, HYPERPARAMETERS, 1)
    logits = trainer.model.predict_on_batch(to_network_batch(MAPS[VALIDATION_ROWS]))
    assert logits == pytest.approx(history.logits[0], abs=0.02)
    assert roc_auc_score(LABELS[VALIDATION_ROWS], logits[:, 1] - logits[:, 0]) > 0.9
    is_updated = {
        name: (trainer.model.get_layer(name).kernel.numpy() != kernel).any()
        for name, kernel in initial_kernels.items()
    }
    assert is_updated == {"first": False, "second": True}


@pytest.mark.parametrize("settings", [{}, {"frozen_through": None, "fit_head_first": False}])
def test_fit_is_reproducible_after_another_fit_or_an_interruption(tmp_path, monkeypatch, settings):
    trainer = create_trainer(tmp_path, **settings)
    expected = trainer.fit(FOLD, HYPERPARAMETERS, 4)
    assert trainer.fit(FOLD, HYPERPARAMETERS, 4).losses == expected.losses

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    epochs, train_epoch = [], Trainer._train_epoch

    def interrupt_once(self, rows, hyperparameters, epoch):
        epochs.append(epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return train_epoch(self, rows, hyperparameters, epoch)

    monkeypatch.setattr(Trainer, "_train_epoch", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(FOLD, HYPERPARAMETERS, 4)
    resumed = create_trainer(tmp_path, **settings).fit(FOLD, HYPERPARAMETERS, 4)
    assert epochs == [0, 1, 2, 2, 3]
    assert resumed.losses == expected.losses
    assert np.array_equal(resumed.logits, expected.logits)


def test_fit_stops_early_only_with_patience(tmp_path):
    unstable = HYPERPARAMETERS.model_copy(update={"learning_rate": 3.0})
    stopping = create_trainer(tmp_path, patience=2)
    losses = stopping.fit(FOLD, unstable, 30).losses
    assert stopping.settings.select_epoch_count(losses) == np.argmin(losses) + 1 == len(losses) - 2
    longer = stopping.fit(FOLD, unstable, len(losses) + 2, stop_early=False)
    assert (longer.losses[:-2], len(longer.logits)) == (losses, len(losses) + 2)
    without_stopping = create_trainer(tmp_path, patience=None)
    assert (
        without_stopping.settings.select_epoch_count(
            without_stopping.fit(FOLD, unstable, 12).losses
        )
        == 12
    )


@pytest.mark.parametrize(
    "settings", [{}, {"frozen_through": None, "fit_head_first": False, "optimizer": "sgd"}]
)
def test_device_feed_with_padding_matches_host_feed(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(DeviceFeed, "steps_per_execution", 3)
    options = {"dropout": 0, "batch_size": 5, **settings}  # four steps, and the last is short
    expected = create_trainer(tmp_path / "host", **options)
    actual = create_trainer(tmp_path / "device", device="gpu", max_device_bytes=10**6, **options)
    assert isinstance(actual.feed, DeviceFeed)
    assert "int32" not in {weight.dtype for weight in actual.feed.model.weights}  # kept on the host
    for fold in (FOLD, None):
        expected_losses = expected.fit(fold, HYPERPARAMETERS, 2).losses
        assert actual.fit(fold, HYPERPARAMETERS, 2).losses == pytest.approx(
            expected_losses, rel=1e-3
        )


@pytest.mark.parametrize("fine_tune", [True, False])
def test_fit_averages_logits_over_test_time_augmentations(tmp_path, fine_tune):
    trainer = create_trainer(tmp_path, fine_tune=fine_tune, views=1, test_time_augmentations=2)
    history, maps = trainer.fit(FOLD, HYPERPARAMETERS, 2), MAPS[VALIDATION_ROWS]
    assert len(history.losses) == (2 if fine_tune else 1)
    original, mirrored = (
        trainer.model.predict_on_batch(to_network_batch(batch)) for batch in (maps, maps[..., ::-1])
    )
    assert history.logits[-1] == pytest.approx((original + mirrored) / 2, abs=0.02)
    assert history.logits[-1] != pytest.approx(original, abs=0.02)


def test_validate_heads_equals_separate_fits(tmp_path):
    trainer, held_out_sets = create_trainer(tmp_path, fine_tune=False), [(0,), (1, 2)]
    for held_out, actual in zip(
        held_out_sets, trainer.validate_heads(held_out_sets, 1), strict=True
    ):
        for fold, expected in trainer.fit_folds(held_out, HYPERPARAMETERS, 1).items():
            assert actual[fold].logits[0] == pytest.approx(expected.logits[0], abs=1e-3)


def test_onnx_runtime_caches_the_same_activations_as_keras(tmp_path, monkeypatch):
    expected = create_trainer(tmp_path / "keras")
    monkeypatch.setattr(activation_cache, "MIN_ONNX_SAMPLES", 0)
    monkeypatch.delattr(activation_cache, "create_feed")
    actual = create_trainer(tmp_path / "onnx")
    np.testing.assert_allclose(actual.pooled, expected.pooled, atol=1e-5)
    np.testing.assert_allclose(actual.feed.inputs, expected.feed.inputs, atol=2e-3)


@pytest.mark.parametrize(("fitting_count", "expected_count"), [(0.5, 2), (3.5, 3), (99, 8)])
def test_max_cache_gb_limits_the_cached_views(tmp_path, fitting_count, expected_count):
    view_gb = 24 * 6 * 6 * 4 * 2 / 1e9
    trainer = create_trainer(
        tmp_path, max_cache_gb=fitting_count * view_gb, test_time_augmentations=2
    )
    assert (trainer.feed.inputs.shape[1], trainer.pooled.shape[1]) == (expected_count, 8)
    assert trainer.fit(FOLD, HYPERPARAMETERS, 1).losses[0] < np.log(2)


def test_fit_folds_gives_each_fold_a_history_that_ignores_the_others_labels(tmp_path):
    trainer = create_trainer(tmp_path, patience=2, least_gain=0)
    expected = trainer.fit_folds((0, 2), HYPERPARAMETERS, 12)
    trainer.labels = np.where(FOLDS == 0, 1 - LABELS, LABELS)
    trainer.targets = np.eye(2)[trainer.labels]
    actual = trainer.fit_folds((0, 2), HYPERPARAMETERS, 12)
    assert len(actual[0].losses) != len(expected[0].losses)
    assert actual[2].losses == expected[2].losses
    assert np.array_equal(actual[2].logits, expected[2].logits)


@pytest.mark.parametrize("settings", [{"fine_tune": False}, {"fit_head_first": False}])
def test_fit_learns_the_targets_rather_than_the_labels(tmp_path, settings):
    trainer = create_trainer(tmp_path, **settings)
    trainer.targets = np.tile([0.2, 0.8], (24, 1))
    logits = trainer.fit(FOLD, HYPERPARAMETERS, 30, stop_early=False).logits[-1]
    assert softmax(logits, axis=1)[:, 1] == pytest.approx(0.8, abs=0.2)  # one-hot would give 0 or 1


@pytest.mark.parametrize("feed_class", [HostFeed, DeviceFeed])
def test_feed_rotates_and_mirrors_colour_images_without_mixing_channels(feed_class):
    images = np.random.default_rng(0).integers(256, size=(2, 4, 4, 5), dtype=np.uint8)
    image = keras.Input((4, 4, 5))
    feed = feed_class(keras.Model(image, image + 0), images, 2, uses_xla=False)
    outputs = feed.predict(np.array([[1, 1], [0, 4]]))
    assert np.array_equal(outputs, [images[1, :, ::-1], np.rot90(images[0])])


def test_trainer_runs_on_jax():
    selection = "device_feed or cached_activations or head_solver"
    files = [__file__, Path(__file__).with_name("test_head.py")]
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", *files, "-k", selection]
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_fit_in_mixed_precision_matches_float32(tmp_path):
    expected = create_trainer(tmp_path / "full").fit(FOLD, HYPERPARAMETERS, 3)
    trainer = create_trainer(tmp_path / "mixed", "mixed_float16")
    trainer.fit(FOLD, HYPERPARAMETERS.model_copy(update={"learning_rate": 1.0}), 1)
    assert trainer.fit(FOLD, HYPERPARAMETERS, 3).losses == pytest.approx(expected.losses, rel=0.1)
