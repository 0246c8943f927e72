import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from ropml.commands import segment
from ropml.deidentification import TEXT_NOT_REMOVED, deidentify_photo, removal
from ropml.deidentification.surround import find_retina_mask
from ropml.images import read_mask, read_photo, write_png
from ropml.segmentation import Segmenter
from ropml.segmentation.bundled_weights import WEIGHTS_BY_NAME
from ropml.synthetic import draw_retina

CAPTION = "DOE, Jane MRN 4471902\n2024-02-01 10:32 OD"
WHITE, YELLOW, BLACK = (255, 255, 255), (255, 220, 0), (0, 0, 0)
GRADIENT = np.linspace((30, 60, 120), (150, 190, 230), 480)[:, None]
RETINA = draw_retina(0.5, 0.5, 1)
FIELD = RETINA.photo.any(axis=2)


@pytest.fixture(scope="module")
def retcam_photos(shared):
    paths = sorted(shared.glob("data/hvdropdb/HVDROPDB-OD/Retcam_OpticDisc_images/*"))[:12]
    assert len(paths) == 12
    return [read_photo(path) for path in paths]


def add_caption(photo, position=(6, 6), size=16, colour=WHITE, text=CAPTION):
    """Return the photograph with text in a font not used in training, and the text's mask."""
    image, mask = Image.fromarray(photo), Image.new("L", photo.shape[1::-1])
    for target, fill in ((image, colour), (mask, 255)):
        ImageDraw.Draw(target).text(position, text, fill, ImageFont.load_default(size))
    return np.array(image), np.asarray(mask) > 0


def compress_jpeg(photo, quality):
    return cv2.imdecode(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def replace_surround(colour):
    return np.where(FIELD[..., None], RETINA.photo, colour).astype(np.uint8)


def assert_removed(result, text_mask):
    """The pixels under the text are black or smooth: a stroke would be a step of many levels."""
    assert not result.problem
    assert not result.visible_mask[text_mask].any()
    interior = cv2.erode(np.uint8(result.pixels.any(axis=2)), np.ones((5, 5))) > 0
    steps = cv2.morphologyEx(result.pixels, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    assert steps[text_mask & interior].max(initial=0) < 16


@pytest.mark.parametrize("surround", [0, 14, 60, 128, 255, (20, 40, 160), GRADIENT])
@pytest.mark.parametrize("colour", [WHITE, YELLOW, (90, 90, 90)])
def test_find_retina_mask_excludes_captions_on_any_surround(surround, colour):
    photo = replace_surround(surround)
    cv2.putText(photo, "DOE, Jane 2024-02-01", (2, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.6, colour, 2)
    cv2.rectangle(photo, (500, 455), (639, 479), colour, cv2.FILLED)
    mask = find_retina_mask(photo)
    assert not mask[cv2.dilate(FIELD.view(np.uint8), np.ones((9, 9))) == 0].any()
    assert mask[FIELD].mean() > 0.99


def test_find_retina_mask_removes_nested_surrounds():
    window = cv2.copyMakeBorder(RETINA.photo, *[50] * 4, cv2.BORDER_CONSTANT, value=(200, 200, 210))
    assert (find_retina_mask(window) != np.pad(FIELD, 50)).mean() < 0.01


def test_deidentify_photo_leaves_a_cropped_retina_unchanged():
    crop = RETINA.photo[100:380, 150:500]
    assert np.array_equal(deidentify_photo(crop).pixels, crop)


@given(
    surround=st.sampled_from([0, 128, (20, 40, 160)]),
    position=st.tuples(st.integers(0, 330), st.integers(0, 410)),
    size=st.integers(10, 26),
    colour=st.sampled_from([WHITE, YELLOW, (0, 255, 0), (0, 255, 255)]),
    quality=st.integers(60, 100),
)
def test_deidentify_photo_removes_text_anywhere(surround, position, size, colour, quality):
    photo, text_mask = add_caption(replace_surround(surround), position, size, colour)
    result = deidentify_photo(compress_jpeg(photo, quality))
    assert_removed(result, text_mask)
    assert result.visible_mask[FIELD].mean() > 0.85


@pytest.mark.parametrize(("scale", "size"), [(1, 64), (2.5, 14), (2.5, 60)])
@pytest.mark.parametrize("rotation_count", [0, 1])
def test_deidentify_photo_removes_small_large_and_vertical_text(scale, size, rotation_count):
    photo = cv2.resize(RETINA.photo, None, fx=scale, fy=scale)
    pair = add_caption(photo, (200, 300), size, BLACK, "DOE 4471")
    photo, text_mask = (np.rot90(array, rotation_count) for array in pair)
    assert_removed(deidentify_photo(photo), text_mask)


def test_deidentify_photo_changes_nothing_away_from_text():
    photo, text_mask = add_caption(RETINA.photo, (200, 60))
    is_far = FIELD & (cv2.dilate(text_mask.view(np.uint8), np.ones((81, 81))) == 0)
    result = deidentify_photo(photo)
    assert result.has_text
    assert (result.pixels[is_far] == RETINA.photo[is_far]).mean() > 0.999


def test_deidentify_photo_blanks_a_retina_that_text_covers():
    photo, _ = add_caption(RETINA.photo, size=24, text="DOE, Jane MRN 4471902 DOE, Jane MRN\n" * 15)
    result = deidentify_photo(photo)
    assert result.problem == TEXT_NOT_REMOVED
    assert not result.pixels.any() and not result.clean_mask(RETINA.vessels).any()


def test_deidentify_photo_verifies_its_result(monkeypatch):
    monkeypatch.setattr(removal, "_inpaint", lambda photo, *_: photo)
    assert deidentify_photo(add_caption(RETINA.photo, (200, 60))[0]).problem == TEXT_NOT_REMOVED


@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 10_000))
def test_deidentify_photo_does_not_detect_vessels_as_text(tortuosity, dilation, seed):
    assert not deidentify_photo(draw_retina(tortuosity, dilation, seed).photo).has_text


@given(st.integers(1, 1500), st.integers(1, 70), st.booleans())
def test_deidentify_photo_accepts_any_shape(height, width, is_transposed):
    photo = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    photo = photo.transpose(1, 0, 2) if is_transposed else photo
    assert deidentify_photo(photo).pixels.shape == photo.shape


def test_deidentify_photo_keeps_real_retinas(shared):
    directory = shared / "data/hvdropdb"
    paths = sorted(directory.glob("HVDROPDB-BV/RetCam_Vessels_images/*"))[::4]
    assert len(paths) == 10
    for path in paths:
        vessels = read_mask(path.parent.with_name("RetCam_Vessels_masks") / path.name) > 0.5
        visible_mask = deidentify_photo(read_photo(path)).visible_mask
        assert visible_mask[vessels].mean() > 0.99 and not visible_mask.all()
    held_out = sorted(directory.glob("HVDROPDB-OD/*_images/*"))[::10]
    for path in [*held_out, *shared.glob("data/irop-examples/photos/*")]:
        assert not deidentify_photo(read_photo(path)).has_text


def test_deidentify_photo_removes_corner_captions_from_retcam_photographs(shared):
    paths = sorted(shared.glob("data/hvdropdb/HVDROPDB-OD/Retcam_OpticDisc_images/*"))
    assert len(paths) == 40
    for path in paths:
        photo, text_mask = add_caption(read_photo(path))
        assert_removed(deidentify_photo(photo), text_mask)


@pytest.mark.parametrize(("name", "min_false_count"), [("bundled-v1", 300), ("bundled-v2", 40)])
def test_deidentify_photo_adds_no_false_vessels(name, min_false_count):
    """Version 2 was trained on captions, so it traces less of one."""
    photo, text_mask = add_caption(RETINA.photo, (200, 60), 22, BLACK)
    region = cv2.dilate(text_mask.view(np.uint8), np.ones((41, 41))) > 0
    region &= cv2.dilate(np.uint8(RETINA.vessels > 0), np.ones((5, 5))) == 0
    segmenter = Segmenter(WEIGHTS_BY_NAME[name])
    assert (segmenter(photo).vessels[region] > 0.5).sum() > min_false_count
    assert (segmenter(deidentify_photo(photo).pixels).vessels[region] > 0.5).sum() < 20


def test_segment_command_writes_no_text(tmp_path):
    photo, text_mask = add_caption(RETINA.photo, (200, 60), 22, BLACK)
    write_png(tmp_path / "a.png", photo)
    arguments = [str(tmp_path / "a.png"), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(segment.command, arguments).exit_code == 0
    (overlay_path,), (mask_path,) = (
        list((tmp_path / "out" / name).glob("*.png")) for name in ("overlays", "masks")
    )
    assert read_photo(overlay_path)[text_mask].max(axis=1).min() > 30
    assert read_mask(mask_path)[text_mask].max() < 0.5


@pytest.mark.parametrize("text", ["J.K.", "OD", "471"])
@pytest.mark.parametrize("colour", [BLACK, WHITE])
def test_deidentify_photo_removes_short_strings_from_retcam_photographs(
    text, colour, retcam_photos
):
    for photo in retcam_photos:
        captioned, text_mask = add_caption(photo, (310, 234), 11, colour, text)
        assert_removed(deidentify_photo(captioned), text_mask)


@pytest.mark.parametrize("contrast", [-14, 14])
def test_deidentify_photo_removes_faint_text_from_retcam_photographs(contrast, retcam_photos):
    opacity = add_caption(np.zeros((480, 640, 3), np.uint8), (220, 120), 14, text="DOE 4471902")[0]
    is_removed = []
    for photo in retcam_photos:
        result = deidentify_photo(cv2.convertScaleAbs((photo + opacity / 255 * contrast).clip(0)))
        is_removed.append(not result.visible_mask[opacity[..., 0] > 100].any())
    assert sum(is_removed) >= 11  # in one photograph, the first word lies along a vessel


def test_deidentify_photo_removes_the_last_characters_at_the_rim(retcam_photos):
    for photo in retcam_photos:
        retina_mask = find_retina_mask(photo)
        rim_column = int(retina_mask[66].argmax())
        text_width = ImageFont.load_default(12).getlength("MRN 4471")
        position = (round(rim_column - text_width), 60)
        captioned, text_mask = add_caption(photo, position, 12, WHITE, "MRN 4471902")
        captioned *= retina_mask[..., None]
        assert_removed(deidentify_photo(captioned), text_mask)
