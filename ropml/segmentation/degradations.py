"""Random degradations of a training patch: haze, shadow, blur, noise, captions and compression.

A patch is RGB, in float32 levels from 0 to 255. None of these moves or widens a vessel, so the
labels still apply.
"""

import string
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

NOISE_BANK_SIZE = 672  # larger than a working photograph
CAPTION_CHARACTERS = list(string.ascii_letters + string.digits + "/:-")


def degrade_patch(patch: np.ndarray, rng: Generator, motion_probability: float = 0.1) -> np.ndarray:
    """Return an 8-bit copy with a random subset of the degradations, in a camera's order."""
    for degrade, probability in (
        (_add_haze, 0.25),
        (_add_shadow, 0.25),
        (_add_defocus, 0.45),
        (_add_motion_blur, motion_probability),
        (add_noise, 0.35),
        (_add_caption, 0.08),
    ):
        if rng.random() < probability:
            patch = degrade(patch, rng)
    levels = quantize_levels(patch)
    return _compress_jpeg(levels, rng) if rng.random() < 0.45 else levels


def quantize_levels(patch: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(patch, 0))


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _add_haze(patch: np.ndarray, rng: Generator) -> np.ndarray:
    colour = rng.uniform(90, 200) * rng.uniform((0.9, 0.7, 0.5), 1.1).astype(np.float32)
    return patch + rng.uniform(0.2, 0.7) * _sample_soft_edge(len(patch), rng) * (colour - patch)


def _add_shadow(patch: np.ndarray, rng: Generator) -> np.ndarray:
    exposure = rng.uniform(0.6, 1.3)
    return patch * exposure * (1 - rng.uniform(0, 0.75) * _sample_soft_edge(len(patch), rng))


def _sample_soft_edge(size: int, rng: Generator) -> np.ndarray:
    """Sample a logistic step from 0 to 1, of shape (size, size, 1)."""
    coordinates = np.arange(size, dtype=np.float32) - size / 2
    angle, offset = rng.uniform(0, 2 * np.pi), rng.uniform(-0.4, 1) * size
    distances = coordinates * float(np.cos(angle)) + coordinates[:, None] * float(np.sin(angle))
    return (0.5 + 0.5 * np.tanh((distances + offset) / sample_log_uniform(rng, 12, 80)))[..., None]


def _add_defocus(patch: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.GaussianBlur(patch, (0, 0), rng.uniform(0.5, 1.9))


def _add_motion_blur(patch: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.filter2D(patch, -1, build_motion_kernel(rng.uniform(2, 7), np.pi * rng.random()))


def build_motion_kernel(length: float, angle: float, is_curved: bool = False) -> np.ndarray:
    """Return the point spread function of a path of `length` pixels at `angle` radians.

    The path is straight at constant speed, or with `is_curved` a 60° arc whose speed triples.
    """
    times = np.linspace(-0.5, 0.5, 500) * is_curved
    path = np.cumsum((1 + times) * np.exp(1j * (angle + np.pi / 3 * times))) * length / len(times)
    path -= path.mean()
    radius = int(np.abs(path).max()) + 1
    edges = np.arange(-radius, radius + 2) - 0.5
    return np.histogram2d(path.imag, path.real, [edges, edges])[0].astype(np.float32) / len(path)


def add_noise(patch: np.ndarray, rng: Generator, max_std: float = 7) -> np.ndarray:
    bank, size = _build_noise_bank(), len(patch)
    x, y = rng.integers(NOISE_BANK_SIZE - size, size=2)
    noise = bank[rng.integers(len(bank)), y : y + size, x : x + size]
    return patch + sample_log_uniform(rng, 0.7, max_std) * noise


@cache
def _build_noise_bank() -> np.ndarray:
    """Return noise of several grains, with and without correlation between the channels."""
    rng, bank = np.random.default_rng(0), []
    for grain in (0.2, 0.3, 0.5, 0.8, 1.3):
        for common_amplitude in (0, 1.5):
            white = rng.normal(size=(NOISE_BANK_SIZE, NOISE_BANK_SIZE, 4))
            noise = cv2.GaussianBlur(
                white[..., :3] + common_amplitude * white[..., 3:], (0, 0), grain
            )
            bank.append(noise / noise.std() / max(1, 2.5 * grain))
    return np.array(bank, np.float32)


def _add_caption(patch: np.ndarray, rng: Generator) -> np.ndarray:
    """Blend in a line of text, which is often faint, since text removal misses only that."""
    opacity = np.zeros(patch.shape[:2], np.uint8)
    text = "".join(rng.choice(CAPTION_CHARACTERS, rng.integers(2, 12)))
    origin = rng.integers((-20, 10), (len(patch) // 2, len(patch))).tolist()
    font, scale = int(rng.integers(5)), rng.uniform(0.3, 0.8)
    cv2.putText(opacity, text, origin, font, scale, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    alpha = opacity[..., None] * np.float32(sample_log_uniform(rng, 0.05, 1) / 255)
    return patch + alpha * (255 * int(rng.integers(2)) - patch)


def _compress_jpeg(levels: np.ndarray, rng: Generator) -> np.ndarray:
    """Compress at a random scale and block offset, as a photograph is before it is resampled."""
    zoom = rng.uniform(0.85, 1.1) if rng.random() < 0.75 else rng.uniform(1.1, 3)
    offset = int(rng.integers(16))
    stored = cv2.resize(levels[..., ::-1], None, None, zoom, zoom, cv2.INTER_CUBIC)
    stored = cv2.copyMakeBorder(stored, offset, 0, offset, 0, cv2.BORDER_REFLECT)
    _, encoded = cv2.imencode(".jpg", stored, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])
    decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[offset:, offset:, ::-1]
    interpolation = cv2.INTER_AREA if zoom > 1 else cv2.INTER_LINEAR
    return cv2.resize(decoded, levels.shape[1::-1], interpolation=interpolation)
