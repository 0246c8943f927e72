"""The segmenter and a classifier of the study in the working directory, applied to edits."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from ropml.classifier.saved import load_classifier
from ropml.cohort import read_imported
from ropml.editing import UneditablePhotoError
from ropml.images import read_photo
from ropml.inference.edited_responses import ModelPipeline, PhotoLoader, SegmentedPhoto
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.vessel_maps import SEGMENTER_FILE_NAME, VesselMap
from ropml.inference.view_policy import read_view_policy
from ropml.inference.worker_segmenter import WorkerSegmenter
from ropml.segmentation.quality import NO_RETINA
from ropml.study import paths
from ropml.study.datasets import read_map


def load_study_pipeline(classifier_path: Path) -> ModelPipeline:
    """Return the classifier, after the U-Net on the device that the `segment` stage uses."""
    classifier, segment = load_classifier(classifier_path), None
    if not classifier.card.uses_masks:
        segmenter = WorkerSegmenter(paths.SEGMENTER / SEGMENTER_FILE_NAME)
        segment = VesselMapper(segmenter, read_view_policy(Path())).map_edit
    return ModelPipeline(segment, classifier.predict_logits, classifier.card.input_spec)


def create_photo_loader(image_ids: Iterable[str]) -> PhotoLoader:
    """Return a function that loads a photograph and its stored map by index in `image_ids`."""
    cohort = read_imported(paths.SOURCE)
    segmentations = pd.read_parquet(paths.SEGMENTATION).set_index("id").loc[list(image_ids)]

    def load_photo(index: int) -> SegmentedPhoto:
        image_id = segmentations.index[index]
        pixels = read_photo(cohort.get_photo_path(image_id))
        vessel_map = VesselMap.from_row(read_map(image_id), dict(segmentations.iloc[index]))
        if not (frame := vessel_map.find_frame(pixels)):
            raise UneditablePhotoError(NO_RETINA)
        return SegmentedPhoto(pixels, frame, vessel_map)

    return load_photo
