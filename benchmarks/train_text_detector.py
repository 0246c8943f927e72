"""Train the detector of burned-in text, and write ropml/deidentification/text_detector.onnx.

KERAS_BACKEND=jax python benchmarks/train_text_detector.py [--pretrained PATH] [--output PATH]

The network is pretrained on lines of text over the development photographs, then fine-tuned on
short, faint and clipped text with hard negative mining. Fine-tuning leaves out the validation
photographs, on which the thresholds in `ropml.deidentification.detection` are selected.
`benchmarks/burned_in_text.py` measures the result on other photographs and other fonts.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import keras
import numpy as np
from real_photos import list_development_paths, list_validation_paths
from small_networks import build_model, export_onnx, fold_batch_norm, read_onnx_weights
from text_patches import (
    Background,
    draw_fine_tuning_patch,
    draw_patch,
    load_photos,
    make_backgrounds,
    render_lines,
)

from ropml.deidentification.detection import CELL_SIZE, WEIGHTS_PATH, compute_network_input

BATCH_SIZE = 32
PRETRAINING_PATCH_COUNT = 30_000
PRETRAINING_STEP_COUNT = 7_500
ROUND_COUNT = 8  # of fine-tuning; each mines hard negatives and draws new patches
PATCHES_PER_ROUND = 12_000
STEPS_PER_ROUND = 1_400
HARD_NEGATIVE_FRACTION = 0.4
FALSE_POSITIVE_WEIGHT = 3  # additional loss weight of a background cell predicted as text
CONVOLUTIONS = [(8, 4, 2), (16, 4, 2), (24, 4, 2), *[(24, 3, 1)] * 3]  # filters, kernel, stride
OUTPUT_BIASES = [-2.0, -2.0]


def generate_batches(rng: np.random.Generator, samples: list[tuple]) -> Iterator[tuple]:
    """Yield batches of (patch, targets) samples, randomly transposed and flipped."""
    while True:
        inputs, outputs = [], []
        for index in rng.integers(len(samples), size=BATCH_SIZE):
            pair = samples[index]
            if rng.random() < 0.3:
                pair = [cv2.transpose(image) for image in pair]
            if (flip_code := int(rng.integers(-1, 4))) < 2:
                pair = [cv2.flip(image, flip_code) for image in pair]
            inputs.append(compute_network_input(pair[0]))
            outputs.append(pair[1])
        yield np.stack(inputs), np.stack(outputs)


def pretrain_weights() -> list[np.ndarray]:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    backgrounds = make_backgrounds(rng, load_photos(rng, list_development_paths()))
    lines = render_lines(rng, 4_000)
    samples = [draw_patch(rng, backgrounds, lines) for _ in range(PRETRAINING_PATCH_COUNT)]
    model = build_model(3, CONVOLUTIONS, OUTPUT_BIASES, use_batch_norm=True)
    schedule = keras.optimizers.schedules.CosineDecay(6e-3, PRETRAINING_STEP_COUNT)
    model.compile(
        keras.optimizers.AdamW(schedule, weight_decay=0.02),
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    batches, step_count = generate_batches(rng, samples), PRETRAINING_STEP_COUNT // 30
    model.fit(batches, steps_per_epoch=step_count, epochs=30, verbose=2, shuffle=False)
    return fold_batch_norm(model)


def mine_hard_negatives(
    rng: np.random.Generator, weights_path: Path, backgrounds: list[Background], count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `count` (image, centre) pairs, drawn where the network takes background for text."""
    network = cv2.dnn.readNetFromONNX(weights_path)
    candidates, logits = [], []
    for image, _ in backgrounds:
        network.setInput(cv2.dnn.blobFromImage(compute_network_input(image)))
        cells = network.forward()[0].max(axis=0)
        is_peak = (cells == cv2.dilate(cells, np.ones((5, 5)))) & (cells > -4)
        candidates += [(image, centre * CELL_SIZE) for centre in np.argwhere(is_peak)]
        logits += cells[is_peak].tolist()
    probabilities = 1 / (1 + np.exp(-np.array(logits)))
    indices = rng.choice(len(candidates), count, p=probabilities / probabilities.sum())
    return [candidates[index] for index in indices]


def compute_fine_tuning_loss(targets, logits):
    """Binary cross-entropy, weighted by the targets' third channel and towards false positives."""
    labels, weights = targets[..., :2], targets[..., 2:]
    false_positives = keras.ops.stop_gradient(keras.ops.sigmoid(logits)) * (
        1 - keras.ops.ceil(labels)
    )
    weights *= 1 + FALSE_POSITIVE_WEIGHT * false_positives
    losses = weights * keras.ops.binary_crossentropy(labels, logits, from_logits=True)
    return 0.8 * losses[..., 0] + 0.2 * losses[..., 1]


def fine_tune_model(weights: list[np.ndarray], output_path: Path) -> None:
    """Fine-tune the pretrained `weights`, and write the model to `output_path` after each round."""
    keras.utils.set_random_seed(1)
    rng = np.random.default_rng(1)
    paths = sorted(set(list_development_paths()) - set(list_validation_paths()))
    backgrounds = make_backgrounds(rng, load_photos(rng, paths))
    model = build_model(3, CONVOLUTIONS, OUTPUT_BIASES, use_batch_norm=False)
    model.set_weights(weights)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, ROUND_COUNT * STEPS_PER_ROUND - 200, warmup_target=2e-3, warmup_steps=200
    )
    model.compile(
        keras.optimizers.AdamW(schedule, weight_decay=0.02, global_clipnorm=1),
        compute_fine_tuning_loss,
    )
    export_onnx(model, output_path)
    for round_index in range(ROUND_COUNT):
        lines = render_lines(rng, 1_000)
        short_lines = render_lines(rng, 2_500, max_length=4, max_size=28)
        hard_count = int(HARD_NEGATIVE_FRACTION * PATCHES_PER_ROUND)
        locations = mine_hard_negatives(rng, output_path, backgrounds, hard_count)
        for index in rng.integers(len(backgrounds), size=PATCHES_PER_ROUND - hard_count):
            image, centres = backgrounds[index]
            locations.append((image, rng.choice(centres)))
        samples = [
            draw_fine_tuning_patch(rng, *location, lines, short_lines) for location in locations
        ]
        batches = generate_batches(rng, samples)
        model.fit(batches, steps_per_epoch=STEPS_PER_ROUND, verbose=2, shuffle=False)
        export_onnx(model, output_path)
        print(f"round {round_index + 1}: {time.process_time():.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--pretrained", type=Path, help="skip pretraining, and start from this")
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    arguments = parser.parse_args()
    pretrained_path = arguments.pretrained
    initial_weights = read_onnx_weights(pretrained_path) if pretrained_path else pretrain_weights()
    fine_tune_model(initial_weights, arguments.output)
