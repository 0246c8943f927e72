"""Search for near-duplicate photographs in O(n log n) time, and a cache of its inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ropml.batching import split_into_batches
from ropml.cohort.signatures import (
    KEYPOINT_COUNT,
    SIGNATURE_DTYPE,
    compute_signature,
    is_near_duplicate,
)
from ropml.deidentification import VERSION as DEIDENTIFICATION_VERSION
from ropml.deidentification import deidentify_photo
from ropml.files import write_atomically
from ropml.images import read_photo
from ropml.parallel import map_in_threads

CACHE_NAME = "signatures.npz"
CACHE_FORMAT = (1, DEIDENTIFICATION_VERSION)  # increment the first when signatures or search change

INDEX_DIMENSIONS = 24
PCA_SAMPLE_COUNT = 20_000
PROJECTION_BATCH_SIZE = 2**16  # limits the float32 copy of the uint8 descriptors
NEIGHBOUR_COUNT = 4  # for each descriptor
MIN_VOTES = 3  # neighbouring descriptors that make two photographs a candidate pair
MAX_CANDIDATES = 4  # for each photograph
FLANN_KD_TREES: dict[str, Any] = {"algorithm": 1, "trees": 2}
FLANN_SEARCH: dict[str, Any] = {"checks": 32}


def find_near_duplicates(signatures: np.ndarray) -> list[list[int]]:
    """Return the groups of two or more indices into `signatures` that show one exposure."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    groups = DisjointSet(range(len(signatures)))
    active = np.flatnonzero(signatures["keypoint_count"])
    while len(active) > 1:
        is_keypoint = np.arange(KEYPOINT_COUNT) < signatures["keypoint_count"][active, None]
        photo_indices, keypoint_indices = np.nonzero(is_keypoint)
        descriptors = signatures["descriptors"][active[photo_indices], keypoint_indices]
        pairs = find_candidate_pairs(descriptors, photo_indices, MAX_CANDIDATES)
        for first, second in active[pairs].tolist():
            if not groups.connected(first, second) and is_near_duplicate(
                signatures[first], signatures[second]
            ):
                groups.merge(first, second)
        # The members of a large group are each other's nearest neighbours, and can hide a further
        # copy. So the search is repeated with one member of each group.
        _, first_indices, sizes = np.unique(
            [groups[index] for index in active.tolist()], return_index=True, return_counts=True
        )
        if sizes.max() < NEIGHBOUR_COUNT:
            break
        active = active[np.sort(first_indices)]
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)


def find_candidate_pairs(
    descriptors: np.ndarray, photo_indices: np.ndarray, max_candidates: int
) -> np.ndarray:
    """Return pairs of photographs whose descriptors are often nearest neighbours.

    `photo_indices` gives the photograph of each row of `descriptors`. Each photograph proposes at
    most `max_candidates` others.
    """
    photo_count, neighbours = photo_indices.max() + 1, _find_neighbours(descriptors)
    keys, votes = np.unique(
        photo_indices[:, None] * photo_count + photo_indices[neighbours], return_counts=True
    )
    pairs = np.stack(np.divmod(keys, photo_count), axis=1)
    is_candidate = (votes >= MIN_VOTES) & (pairs[:, 0] != pairs[:, 1])
    pairs, votes = pairs[is_candidate], votes[is_candidate]
    pairs = pairs[np.lexsort((-votes, pairs[:, 0]))]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return np.unique(np.sort(pairs[ranks < max_candidates], axis=1), axis=0)


def _find_neighbours(descriptors: np.ndarray) -> np.ndarray:
    """Return the indices of each descriptor's approximate nearest neighbours, itself included."""
    sample = descriptors[:: 1 + len(descriptors) // PCA_SAMPLE_COUNT]
    axes = np.linalg.eigh(np.cov(sample, rowvar=False))[1][:, -INDEX_DIMENSIONS:]
    batches = split_into_batches(descriptors, PROJECTION_BATCH_SIZE)
    points = np.concatenate([batch @ axes.astype(np.float32) for batch in batches])
    cv2.setRNGSeed(0)  # the trees are randomised
    index = cv2.flann.Index(points, FLANN_KD_TREES)
    return index.knnSearch(points, min(1 + NEIGHBOUR_COUNT, len(points)), params=FLANN_SEARCH)[0]


class SignatureStore:
    """Signatures by image id. With a `cache_directory`, they persist between processes."""

    def __init__(self, cache_directory: Path | None = None) -> None:
        self._cache_path = cache_directory / CACHE_NAME if cache_directory else None
        self._new_signatures: dict[str, np.ndarray] = {}

    def add_photo(self, image_id: str, pixels: np.ndarray) -> None:
        """Compute the signature of `pixels`, which must have no text over the retina."""
        self._new_signatures[image_id] = compute_signature(pixels)

    def load_signatures(self, paths: Mapping[str, str | Path]) -> np.ndarray:
        """Return a signature for each image id in `paths`, decoding only those that have none."""
        cached_ids = self._read_cache("ids").tolist()
        cached = dict(zip(cached_ids, self._read_cache("signatures"), strict=True))
        missing_ids = [id for id in paths if id not in cached and id not in self._new_signatures]
        map_in_threads(
            lambda id: self.add_photo(id, deidentify_photo(read_photo(paths[id])).pixels),
            missing_ids,
            "Reading photographs",
        )
        signatures = np.empty(len(paths), SIGNATURE_DTYPE)
        for index, image_id in enumerate(paths):
            signatures[index] = self._new_signatures.pop(image_id, cached.get(image_id))
        return signatures

    def find_groups(self, paths: Mapping[str, str]) -> list[list[str]]:
        """Return the groups of near-duplicates among the image ids, and update the cache."""
        image_ids = sorted(paths)
        if self._read_cache("ids").tolist() == image_ids:
            members = self._read_cache("members")
        else:
            signatures = self.load_signatures({id: paths[id] for id in image_ids})
            index_groups = find_near_duplicates(signatures)
            members = np.array([(group[0], index) for group in index_groups for index in group])
            if self._cache_path:
                with write_atomically(self._cache_path) as temporary_path:
                    np.savez(
                        temporary_path,
                        format=CACHE_FORMAT,
                        ids=image_ids,
                        signatures=signatures,
                        members=members,
                    )
        groups: dict[int, list[str]] = {}
        for first_index, index in members.tolist():
            groups.setdefault(first_index, []).append(image_ids[index])
        return list(groups.values())

    def _read_cache(self, name: str) -> np.ndarray:
        if self._cache_path and self._cache_path.exists():
            with np.load(self._cache_path) as arrays:
                if tuple(arrays["format"]) == CACHE_FORMAT:
                    return arrays[name]
        return np.empty(0)
