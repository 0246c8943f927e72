import numpy as np

from ropml.cohort.thumbnails import ThumbnailCache
from ropml.images import write_png
from ropml.study import paths
from ropml.web.catalogue import read_study_catalogue
from ropml.web.photos import StoredPhoto, store_missing_thumbnails


def test_store_missing_thumbnails_skips_missing_photos(directory, ids):
    catalogue = read_study_catalogue(directory)
    StoredPhoto(catalogue, ids[0]).find_path().unlink()
    expected = StoredPhoto(catalogue, ids[1]).read_thumbnail()
    store_missing_thumbnails(catalogue)
    thumbnails = ThumbnailCache(directory / paths.PRIVATE)
    assert thumbnails.list_ids() == set(ids[1:])
    assert thumbnails.get_path(StoredPhoto(catalogue, ids[1]).find_path()).read_bytes() == expected


def test_store_missing_thumbnails_drops_removed_and_replaced_photos(directory, ids):
    catalogue, thumbnails = (
        read_study_catalogue(directory),
        ThumbnailCache(directory / paths.PRIVATE),
    )
    store_missing_thumbnails(catalogue)
    photo_paths = [StoredPhoto(catalogue, key).find_path() for key in ids]
    photo_paths[0].unlink()
    write_png(photo_paths[1], np.zeros((8, 8, 3), np.uint8))
    store_missing_thumbnails(catalogue)
    stored_paths = set((directory / paths.PRIVATE / "thumbnails").iterdir())
    assert stored_paths == set(map(thumbnails.get_path, photo_paths[1:]))
