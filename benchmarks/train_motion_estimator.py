"""Train the estimator of motion blur, and write ropml/segmentation/motion_*.onnx.

    TF_ENABLE_ONEDNN_OPTS=1 python benchmarks/train_motion_estimator.py

It learns from patches of the development photographs and of drawn retinas, blurred by a known
motion and then degraded. Copies with widened, tortuous vessels teach it that disease is not blur.
The validation photographs are left out,. `MAX_MOTION_LENGTH` is selected on both sets.
`benchmarks/quality.py` measures the result on other photographs.
"""

from collections.abc import Iterator

import cv2
import keras
import numpy as np
from keras import ops
from real_photos import get_source_name, list_development_paths, list_validation_paths
from small_networks import build_model, export_onnx, fold_batch_norm

from ropml.editing import UneditablePhotoError
from ropml.images import read_photo
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.segmentation import find_frame
from ropml.segmentation.contrast import compute_local_contrast
from ropml.segmentation.degradations import (
    add_noise,
    build_motion_kernel,
    degrade_patch,
    quantize_levels,
)
from ropml.segmentation.motion_blur import (
    ENCODER_PATH,
    HEAD_PATH,
    encode_motion,
    normalize_contrast,
)
from ropml.synthetic import draw_retina

ENCODER_CONVOLUTIONS = [(24, 8, 4), (32, 4, 2), (32, 3, 1), (32, 1, 1)]  # filters, kernel, stride
FEATURE_COUNT = 23
PATCH_SIZE, PATCH_MARGIN, PATCH_COUNT = 240, 16, 14_000
# Crop size, batch size and steps. Small crops are cheap; large ones teach the pooling.
PHASES = [(96, 32, 5_000), (PATCH_SIZE, 10, 6_000)]
DRAWN_COUNT = 24

Background = tuple[np.ndarray, np.ndarray]  # a working photograph and its retina mask


def generate_backgrounds(rng: np.random.Generator) -> Iterator[Background]:
    photos = [draw_retina(*rng.random(2), seed).photo for seed in range(DRAWN_COUNT)]
    for photo in photos:
        frame = find_frame(photo)
        yield frame.to_working(photo), frame.retina_mask
    for path in sorted(set(list_development_paths()) - set(list_validation_paths())):
        if (frame := find_frame(photo := read_photo(path))) is None:
            continue
        photo = frame.to_working(photo)
        yield photo, frame.retina_mask
        if get_source_name(path) in ("RetCam", "Neo"):
            try:
                editor = create_vessel_editor(photo, require_posterior_pole=False)
            except UneditablePhotoError:
                continue
            yield editor.edit(rng.uniform(1, 2), rng.uniform(1, 4), 0), frame.retina_mask


def crop_background(rng: np.random.Generator, background: Background) -> np.ndarray:
    """Return a crop that lies within the retina. Half of the crops are rotated and zoomed."""
    photo, retina_mask = background
    size = PATCH_SIZE + 2 * PATCH_MARGIN
    corners = np.array([[x, y, 1] for x in (0, size) for y in (0, size)])
    while True:
        angle, zoom = (0, 1) if rng.random() < 0.5 else rng.uniform((0, 0.8), (360, 1.2))
        matrix = cv2.getRotationMatrix2D((size / 2, size / 2), angle, zoom)
        matrix[:, 2] += rng.integers(len(photo) - size, size=2)
        x, y = (matrix @ corners.T).astype(int).clip(0, len(photo) - 1)
        if retina_mask[y, x].all():
            flags = int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC])) | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(photo, matrix, (size, size), flags=flags).astype(np.float32)


def draw_patch(rng: np.random.Generator, background: Background) -> tuple[np.ndarray, complex]:
    """Return an input of the encoder, and its motion vector."""
    patch = crop_background(rng, background)
    length = rng.choice([0, rng.uniform(1, 10), rng.uniform(10, 35)], p=[0.2, 0.65, 0.15])
    angle = np.pi * rng.random()
    if length:
        patch = cv2.filter2D(patch, -1, build_motion_kernel(length, angle, rng.random() < 0.2))
    patch = patch[PATCH_MARGIN:-PATCH_MARGIN, PATCH_MARGIN:-PATCH_MARGIN]
    # Real motion does not blur the sensor's noise, so streaked noise must not be the only cue.
    if rng.random() < 0.75:
        patch = add_noise(patch, rng, max_std=2.5)
    if rng.random() < 0.55:
        patch = degrade_patch(patch, rng, motion_probability=0)
    mask = np.ones(patch.shape[:2], bool)
    contrast = compute_local_contrast(quantize_levels(patch[..., 1]), mask)
    return normalize_contrast(contrast, mask).astype(np.float16), encode_motion(length, angle)


def generate_batches(
    rng: np.random.Generator, samples: list[tuple], crop_size: int, batch_size: int
) -> Iterator[tuple]:
    """Yield batches of samples, randomly cropped, transposed and flipped."""
    while True:
        inputs, targets = [], []
        for index in rng.integers(len(samples), size=batch_size):
            patch, target = samples[index]
            x, y = rng.integers(PATCH_SIZE - crop_size + 1, size=2)
            patch = patch[y : y + crop_size, x : x + crop_size]
            if rng.random() < 0.5:
                patch, target = patch.T, -target.conjugate()
            for axis in np.flatnonzero(rng.random(2) < 0.5):
                patch, target = np.flip(patch, axis), target.conjugate()
            inputs.append(patch)
            targets.append([target.real, target.imag])
        yield np.stack(inputs)[..., None], np.float32(targets)


def build_encoder(use_batch_norm: bool) -> keras.Sequential:
    return build_model(1, ENCODER_CONVOLUTIONS, [0.0] * (1 + FEATURE_COUNT), use_batch_norm)


def compute_loss(targets, outputs):
    """The negative log-likelihood of a Gaussian, whose log precision is the last output."""
    squared_errors = ops.sum(ops.square(outputs[:, 0, 0, :2] - targets), -1)
    return ops.exp(outputs[:, 0, 0, 2]) * squared_errors / 2 - outputs[:, 0, 0, 2]


def train_estimator(rng: np.random.Generator, samples: list[tuple]) -> None:
    keras.utils.set_random_seed(0)
    encoder = build_encoder(use_batch_norm=True)
    head = build_model(FEATURE_COUNT, [(64, 1, 1), (64, 1, 1)], [0, 0, 2], use_batch_norm=False)
    inputs = keras.Input((None, None, 1))
    cells = encoder(inputs)[:, 1:-1, 1:-1]  # the outermost cells see the padding
    weights = ops.exp(cells[..., :1] - ops.max(cells[..., :1], (1, 2), keepdims=True))
    weights /= ops.sum(weights, (1, 2), keepdims=True)
    model = keras.Model(inputs, head(ops.sum(weights * cells[..., 1:], (1, 2), keepdims=True)))
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, sum(phase[2] for phase in PHASES))
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.02, global_clipnorm=1)
    for crop_size, batch_size, step_count in PHASES:
        model.compile(optimizer, compute_loss)
        batches = generate_batches(rng, samples, crop_size, batch_size)
        model.fit(batches, steps_per_epoch=step_count // 10, epochs=10, verbose=2, shuffle=False)
    folded_encoder = build_encoder(use_batch_norm=False)
    folded_encoder.set_weights(fold_batch_norm(encoder))
    export_onnx(folded_encoder, ENCODER_PATH)
    export_onnx(head, HEAD_PATH)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    backgrounds = list(generate_backgrounds(rng))
    indices = rng.integers(len(backgrounds), size=PATCH_COUNT)
    train_estimator(rng, [draw_patch(rng, backgrounds[index]) for index in indices])
