import io

import cv2
import numpy as np
import pytest
from PIL import Image

from ropml.cohort import import_cohort
from ropml.cohort.thumbnails import ThumbnailCache
from ropml.deidentification import deidentify_photo
from ropml.errors import InputError
from ropml.images import compute_image_id, read_photo, write_png
from ropml.images.mirroring import mirror_image
from ropml.synthetic import draw_retina


def list_stems(directory):
    return sorted(path.name[:16] for path in directory.glob("*"))


def test_import_publishes_only_used_photos(clinic):
    clinic.write_photo("a.png", "copy of a.png")
    clinic.write_photo("b.png", "copy of b.png")
    rows = "a.png,P1,normal", "copy of a.png,P1,normal", "b.png,P2,plus", "copy of b.png,P2,normal"
    ids = clinic.write_sheet("image,patient,label", *rows, "new.png,P3,plus").run_import().grades.id
    assert len(ids) == 2
    assert list_stems(clinic.source_directory / "photos") == sorted(ids)
    assert list_stems(clinic.private_directory / "thumbnails") == sorted(ids)
    assert not (clinic.private_directory / "staging").exists()


def test_rejected_import_leaves_no_copy(clinic):
    clinic.write_photo("a.png", "b.png")
    with pytest.raises(InputError, match="no usable photograph"):
        clinic.write_sheet("image,patient,label", "a.png,P1,normal", "b.png,P2,plus").run_import()
    assert not list(clinic.private_directory.parent.rglob("*.png"))
    assert not list(clinic.private_directory.rglob("*.jpg"))


def test_import_removes_thumbnail_of_withdrawn_photo(clinic):
    rows = "new-a.png,P1,normal", "new-b.png,P2,plus", "new-c.png,P3,plus"
    clinic.write_sheet("image,patient,label", *rows).run_import()
    ids = clinic.write_sheet("image,patient,label", *rows[:2]).run_import().grades.id
    assert list_stems(clinic.private_directory / "thumbnails") == sorted(ids) and len(ids) == 2


def test_staged_and_rewritten_copies_are_the_pixels_of_prediction(clinic):
    Image.fromarray(draw_retina(0.5, 0.5, 0).photo).save(clinic.images / "a.jpg")
    imported = clinic.write_sheet("image,patient,label", "a.jpg,P1,normal").run_import()
    path = imported.get_photo_path(imported.grades.id[0])
    expected = deidentify_photo(read_photo(clinic.images / "a.jpg")).pixels
    assert np.array_equal(Image.open(path), expected)
    staged_bytes = path.read_bytes()
    path.unlink()
    clinic.run_import()  # the scan is cached, so nothing is staged
    assert path.read_bytes() == staged_bytes


@pytest.mark.parametrize("mirror_equivariant", [False, True])
def test_captioned_copies_are_the_pixels_of_prediction(clinic, mirror_equivariant):
    """Of a retina and its mirror image, exactly one needs mirroring."""
    retina = np.roll(draw_retina(0.5, 0.5, 0).photo, 20, axis=1)
    photos = {"a.png": retina.copy(), "b.png": mirror_image(retina)}
    for name, photo in photos.items():
        cv2.putText(photo, "DOE Jane 4471902", (180, 100), 0, 0.9, (255, 255, 255), 2)
        write_png(clinic.images / name, photo)
    source = clinic.write_sheet("image,patient,label", "a,P1,normal", "b,P2,plus").build_source()
    imported = import_cohort(
        source, clinic.source_directory, clinic.private_directory, mirror_equivariant
    )
    assert imported.inpainted_count == 2
    for photo in photos.values():
        expected = deidentify_photo(photo, mirror_equivariant=mirror_equivariant).pixels
        copy_path = imported.get_photo_path(compute_image_id(photo))
        assert np.array_equal(Image.open(copy_path), expected)


def test_thumbnail_follows_replaced_copy(tmp_path):
    path, thumbnails = tmp_path / "0123456789abcdef.png", ThumbnailCache(tmp_path / "private")
    red = np.full((600, 800, 3), (200, 0, 0), np.uint8)
    write_png(path, red)
    thumbnails.add_thumbnail(path, red)
    path.write_bytes(bytes(path.stat().st_size))  # so that decoding the copy would fail
    thumbnail = np.asarray(Image.open(io.BytesIO(thumbnails.read_thumbnail(path))), int)
    assert thumbnail.shape == (240, 320, 3) and np.abs(thumbnail - (200, 0, 0)).max() < 3
    write_png(path, red[:100, :100])
    assert Image.open(io.BytesIO(thumbnails.read_thumbnail(path))).size == (100, 100)
