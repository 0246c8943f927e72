"""Which kinds of view a study accepts. Its segment stage decides, and prediction follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ropml.cohort import ImportedCohort, read_imported
from ropml.images import ImageSource, read_photo
from ropml.segmentation.frame import find_frame
from ropml.study import paths
from ropml.study.tables import read_sidecar

SAMPLE_SIZE = 31  # photographs whose field is inspected


@dataclass(frozen=True)
class ViewPolicy:
    """The views that are gradable. A study stores these fields in segmenter.json.

    Attributes:
        rectangular_field: Whether an image without a rim is a camera's whole field, not a crop.
        require_posterior_pole: Whether a view with too little posterior pole is ungradable.
        mirror_equivariant: Whether photographs are processed in their canonical handedness.
    """

    rectangular_field: bool
    require_posterior_pole: bool
    mirror_equivariant: bool = False


def detect_rectangular_field(cohort: ImportedCohort) -> bool:
    """Return whether most of a cohort's photographs have no rim, so that their size sets scale."""
    # Ids are hashes, so the lowest are an unbiased sample.
    sample_ids = sorted(cohort.grades["id"])[:SAMPLE_SIZE]
    return detect_view_policy(list(map(cohort.get_photo_path, sample_ids))).rectangular_field


def detect_view_policy(photos: Sequence[ImageSource]) -> ViewPolicy:
    """Return a policy that accepts peripheral views, and rimless ones if most `photos` are."""
    sample = photos[:: max(1, -(-len(photos) // SAMPLE_SIZE))]
    frames = [find_frame(read_photo(photo)) for photo in sample]
    is_rimless = sum(bool(frame and frame.is_rectangular) for frame in frames) > len(frames) / 2
    return ViewPolicy(is_rimless, require_posterior_pole=False)


def read_view_policy(study: Path, rectangular_field: bool = False) -> ViewPolicy:
    """Read the policy of a finished study. `rectangular_field` turns that field on regardless.

    A study from 0.1.0 stores none. It accepts peripheral views, and its cohort is inspected.
    """
    sidecar = read_sidecar(study / paths.SEGMENTER / "segmenter.json")
    if "views" in sidecar:
        policy = ViewPolicy(**sidecar["views"])
    else:
        source = study / paths.SOURCE
        is_rimless = source.exists() and detect_rectangular_field(read_imported(source))
        policy = ViewPolicy(is_rimless, require_posterior_pole=False)
    return replace(policy, rectangular_field=True) if rectangular_field else policy
