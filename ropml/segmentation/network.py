"""The two U-Nets, their loss, and serialization of both to one file."""

import zipfile
from pathlib import Path

import keras
from keras import layers, ops

from ropml.errors import InputError

# The format version: change it when old weights no longer match the networks' inputs.
MODEL_NAME = "ropml_segmenter_v2"
CONSISTENCY_WEIGHT, WIDTH_CONSISTENCY_WEIGHT = 0.7, 4.0
MIN_VESSEL_AREA = 100  # px², added to a patch's area so that a short vessel has little weight


def build_vessel_network(precision: str = "float32") -> keras.Model:
    """Build the U-Net with two outputs per pixel: vessel coverage and centreline ridge."""
    return _build_unet("vessels", 3, 2, (16, 48, 64, 64), precision)


def build_disc_network(precision: str = "float32") -> keras.Model:
    return _build_unet("disc", 4, 1, (16, 32, 32, 48), precision)


def _build_unet(
    name: str, input_channels: int, output_channels: int, widths: tuple[int, ...], precision: str
) -> keras.Model:
    """Build a residual U-Net that outputs logits per pixel. Input sides must be multiples of 16.

    Only the first and last layers run at full resolution, and there are no normalization layers: on
    a CPU, either would take longer than the convolutions.
    """

    def apply_convolution(
        x: keras.KerasTensor, width: int, size: int, stride: int = 1
    ) -> keras.KerasTensor:
        return layers.Conv2D(width, size, stride, "same", activation="relu", dtype=precision)(x)

    def add_tensors(*terms: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Add(dtype=precision)(list(terms))

    image = keras.Input((None, None, input_channels))
    x = apply_convolution(apply_convolution(image, widths[0], 6, stride=2), widths[0], 3)
    skips = []
    for width in widths[1:]:
        skips.append(x)
        x = apply_convolution(x, width, 2, stride=2)
        x = add_tensors(x, apply_convolution(apply_convolution(x, width, 3), width, 3))
    for skip in reversed(skips):
        x = add_tensors(skip, layers.Conv2DTranspose(skip.shape[-1], 2, 2, dtype=precision)(x))
        x = add_tensors(x, apply_convolution(x, skip.shape[-1], 3))
    low_prior_bias = keras.initializers.Constant(-3)
    subpixel_logits = layers.Conv2D(
        4 * output_channels, 1, bias_initializer=low_prior_bias, dtype="float32"
    )(x)
    return keras.Model(image, ops.depth_to_space(subpixel_logits, 2), name=name)


def compile_network(
    network: keras.Model, learning_rate: float, steps: int, is_paired: bool = False
) -> None:
    """With `is_paired`, batches alternate between a patch's clean and degraded views."""
    warmup = steps // 30
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, max(steps - warmup, 1), warmup_target=learning_rate, warmup_steps=warmup
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.02, beta_2=0.99, global_clipnorm=1)
    optimizer.build(network.trainable_variables)
    network.compile(optimizer, _compute_paired_loss if is_paired else _compute_loss)


def _compute_paired_loss(truth: keras.KerasTensor, logits: keras.KerasTensor) -> keras.KerasTensor:
    """Add a consistency loss, which also constrains the widths that brush strokes leave open."""
    probabilities = ops.sigmoid(logits)
    clean, degraded = ops.stop_gradient(probabilities[::2]), probabilities[1::2]
    consistency = _compute_dice_loss(clean, degraded, 1.0)
    return (
        _compute_loss(truth, logits)
        + CONSISTENCY_WEIGHT * consistency
        + WIDTH_CONSISTENCY_WEIGHT * _compute_width_loss(clean, degraded)
    )


def _compute_width_loss(clean: keras.KerasTensor, degraded: keras.KerasTensor) -> keras.KerasTensor:
    """Return the squared relative change in area of the vessels that both views detect."""
    in_both = ops.cast(ops.minimum(clean[..., 1:], degraded[..., 1:]) > 0.6, "float32")
    window = ops.stop_gradient(ops.max_pool(in_both, 9, 1, "same"))
    clean_area, degraded_area = (
        ops.sum(window * view[..., :1], axis=(1, 2, 3)) for view in (clean, degraded)
    )
    return ops.mean(((degraded_area - clean_area) / (clean_area + MIN_VESSEL_AREA)) ** 2)


def _compute_loss(truth: keras.KerasTensor, logits: keras.KerasTensor) -> keras.KerasTensor:
    """Return cross-entropy plus batch Dice loss. `truth` has the targets, then their weights."""
    target, weight = ops.split(truth, 2, axis=-1)
    cross_entropy = ops.mean(weight * (ops.softplus(logits) - target * logits))
    return cross_entropy + _compute_dice_loss(target, ops.sigmoid(logits), weight)


def _compute_dice_loss(
    target: keras.KerasTensor, probabilities: keras.KerasTensor, weight: keras.KerasTensor | float
) -> keras.KerasTensor:
    # With squared terms, the optimum for a partly covered pixel is its coverage.
    error, magnitude = (
        ops.sum(weight * squares, axis=(0, 1, 2))
        for squares in ((probabilities - target) ** 2, probabilities**2 + target**2)
    )
    return ops.mean(error / (magnitude + 1))


def save_networks(vessels: keras.Model, disc: keras.Model, path: Path) -> None:
    inputs = [keras.Input(network.input_shape[1:]) for network in (vessels, disc)]
    keras.Model(inputs, [vessels(inputs[0]), disc(inputs[1])], name=MODEL_NAME).save(path)


def load_networks(path: Path) -> tuple[keras.Model, keras.Model]:
    """Return the vessel network and the disc network, or raise `InputError` for an invalid file."""
    hint = "Pass a .keras file written by the segmenter pipeline."
    try:
        model = keras.saving.load_model(path, compile=False)
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: can't be read as segmenter weights. {hint}") from error
    if model.name != MODEL_NAME:
        raise InputError(f"{path}: expected a {MODEL_NAME} model, received {model.name}. {hint}")
    return model.get_layer("vessels"), model.get_layer("disc")
