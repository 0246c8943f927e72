import io
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ropml.errors import InputError
from ropml.images import read_photo
from ropml.images.mirroring import mirror_image
from ropml.images.png import encode_png

SIDES = st.integers(1, 40)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(SIDES, SIDES, st.sampled_from([(), (3,), (4,)]))
def test_encode_png_round_trips_through_pillow(height, width, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)[::-1]
    encoded = encode_png(pixels)
    Image.open(io.BytesIO(encoded)).verify()  # the checksums
    with Image.open(io.BytesIO(encoded)) as image:
        assert np.array_equal(image, pixels) and not image.info
    if channels == (3,):
        assert np.array_equal(read_photo(encoded), pixels)


def test_encode_png_is_independent_of_memory_addresses():
    """ISA-L compresses about 1 in 1,000 of these images differently in one of five threads."""
    images = np.tile(np.random.default_rng(0).integers(0, 256, (5_000, 2, 64), np.uint8), 8)
    images[..., 63::64] = 2  # the filter byte, so that the stream's start repeats
    results, barrier = [], threading.Barrier(5)

    def encode_images():
        results.append([encode_png(image) for image in images])
        barrier.wait()  # a finished thread's memory would be reused

    threads = [threading.Thread(target=encode_images) for _ in range(barrier.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [results[0]] * barrier.parties


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": 1}, {"keep_rgb": 1}])
def test_read_photo_decodes_jpeg_as_pillow_does(options):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    assert np.array_equal(read_photo(file.getvalue()), Image.open(file))


def test_read_photo_rejects_damaged_pixel_only_png():
    encoded = encode_png(np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8))
    for damaged in (encoded[:600], encoded[:600] + bytes(9) + encoded[609:]):
        with pytest.raises(InputError, match="can't be read"):
            read_photo(damaged)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 5, 3), (1, 1, 3)])
def test_mirror_image_reverses_columns(dtype, shape):
    image = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)[::-1]
    np.testing.assert_array_equal(mirror_image(image), image[:, ::-1], strict=True)
