"""Running a model file on photographs."""

from collections.abc import Sequence

import numpy as np

from ropml.batching import split_into_batches
from ropml.classifier.inputs import iterate_augmentations
from ropml.deidentification import deidentify_photo
from ropml.images import read_photo
from ropml.inference.external_model.loading import convert_to_logits
from ropml.inference.external_model.preprocessing import VESSEL_MAP, InputShape, Preprocessing
from ropml.inference.external_model.protocol import ModelFile, ModelScores
from ropml.inference.external_model.settings import ModelSettings
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.vessel_maps import VesselMap
from ropml.inference.view_policy import ViewPolicy
from ropml.parallel import map_in_threads
from ropml.runtime.process import import_keras
from ropml.segmentation import load_segmenter

BATCH_SIZE = 8


class ModelRunner:
    """Applies a model file under any `Preprocessing`.

    Args:
        model_file: The loaded model.
        shape: The shape of its input.
        settings: Its output type and segmenter are used.
        has_text: Whether any photograph has text over the retina, which the segmenter would trace.
        views: The views that are gradable.
        augmentation_count: The test-time augmentations of a study's classifier, from its card.
    """

    def __init__(
        self,
        model_file: ModelFile,
        shape: InputShape,
        settings: ModelSettings,
        has_text: bool,
        views: ViewPolicy,
        augmentation_count: int = 1,
    ) -> None:
        self.model_file, self.has_text, self.views = model_file, has_text, views
        self.output_type = settings.output_type
        self.shape, self.augmentation_count = shape, augmentation_count
        import_keras()
        self.mapper = VesselMapper(load_segmenter(settings.weights), views)

    def segment_photo(self, photo: np.ndarray) -> VesselMap:
        if self.has_text:
            photo = deidentify_photo(photo, mirror_equivariant=self.views.mirror_equivariant).pixels
        return self.mapper.map_photos([(photo, None)])[0]

    def resize_photo(
        self, photo: np.ndarray, preprocessing: Preprocessing, vessel_map: VesselMap | None = None
    ) -> np.ndarray:
        """Return the model's 8-bit image of `photo`, whose `vessel_map` may be known already."""
        if preprocessing.input == VESSEL_MAP:
            photo = (vessel_map or self.segment_photo(photo)).pixels
        return preprocessing.resize_image(photo, self.shape)

    def compute_scores(
        self, images: Sequence[np.ndarray] | np.ndarray, preprocessing: Preprocessing
    ) -> ModelScores:
        """Run the model on results of `resize_photo`."""
        batch_values = []
        for batch in split_into_batches(images, BATCH_SIZE):
            scores = [
                self.model_file.compute_scores(preprocessing.scale_images(augmented, self.shape))
                for augmented in iterate_augmentations(batch, self.augmentation_count)
            ]
            batch_values.append(np.mean([item.values for item in scores], axis=0))
        return scores[0]._replace(values=np.concatenate(batch_values))

    def predict_logits(self, photos: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
        """Return the logits of 8-bit RGB `photos`, in the order of the model's outputs."""
        images = [self.resize_photo(photo, preprocessing) for photo in photos]
        return convert_to_logits(self.compute_scores(images, preprocessing), self.output_type)

    def predict_candidates(
        self, photo_paths: Sequence[str], candidates: Sequence[Preprocessing]
    ) -> list[np.ndarray]:
        """Return the logits under each candidate. Each photograph is read and segmented once."""
        if not candidates:
            return []
        needs_maps = any(candidate.input == VESSEL_MAP for candidate in candidates)

        def resize_candidates(path: str) -> list[np.ndarray]:
            photo = read_photo(path)
            vessel_map = self.segment_photo(photo) if needs_maps else None
            return [self.resize_photo(photo, candidate, vessel_map) for candidate in candidates]

        images = zip(*map_in_threads(resize_candidates, photo_paths, "Checking"), strict=True)
        return [
            convert_to_logits(self.compute_scores(candidate_images, candidate), self.output_type)
            for candidate_images, candidate in zip(images, candidates, strict=True)
        ]
