import keras
import numpy as np
import pytest

from ropml import InputError
from ropml.inference.external_model.preprocessing import InputShape, Preprocessing, parse_scaling

PHOTO = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)


def preprocess(preprocessing, shape):
    return preprocessing.scale_images(preprocessing.resize_image(PHOTO, shape)[None], shape)[0]


@pytest.mark.parametrize(
    ("preprocessing", "mode"),
    [
        (Preprocessing("photo", "symmetric"), "tf"),
        (Preprocessing("photo", "imagenet"), "torch"),
        (Preprocessing("photo", "caffe", "bgr"), "caffe"),
    ],
)
def test_scalings_match_keras_in_both_layouts(preprocessing, mode):
    expected = keras.applications.imagenet_utils.preprocess_input(PHOTO.astype(float), mode=mode)
    for sizes, axes in (((4, 8, 3), (0, 1, 2)), ((3, 4, 8), (1, 2, 0))):
        actual = preprocess(preprocessing, InputShape.resolve(sizes, None))
        np.testing.assert_allclose(actual.transpose(axes), expected, atol=1e-4)


def test_crop_and_pad_keep_the_centre():
    cropped, padded = (
        preprocess(Preprocessing("green", "0-255", resize=resize), InputShape(size, size, 1, True))
        for resize, size in (("crop", 4), ("pad", 8))
    )
    np.testing.assert_array_equal(cropped[0], PHOTO[:, 2:6, 1])
    np.testing.assert_array_equal(padded[0], np.pad(PHOTO[..., 1], [(2, 2), (0, 0)]))


def test_input_shape_needs_the_option_only_for_free_sizes():
    assert InputShape.resolve((3, None, None), "3x20x30") == (20, 30, 3, True)
    assert InputShape.resolve((), "20,30,1") == (20, 30, 1, False)
    for sizes, text in (((None, None, 3), None), ((143,), None), ((8, 8, 3), "9,9,3"), ((), "224")):
        with pytest.raises(InputError, match="--input-shape"):
            InputShape.resolve(sizes, text)


@pytest.mark.parametrize("scaling", ["unit", "1,2/3", "0/0", "0.5/0.25", "nan/1"])
def test_parse_scaling_rejects_invalid_text(scaling):
    with pytest.raises(InputError, match="--scaling"):
        parse_scaling(scaling, 3)
