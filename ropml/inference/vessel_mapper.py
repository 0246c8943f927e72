"""How a study turns photographs into vessel maps, in its stages and in prediction alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ropml.images.mirroring import mirror_image, needs_mirroring
from ropml.inference.user_masks import resample_mask
from ropml.inference.vessel_maps import VesselMap
from ropml.inference.view_policy import ViewPolicy
from ropml.segmentation import Segmenter

PhotoAndMask = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class VesselMapper:
    """Applies `policy` with a U-Net, or to the user's masks if `segmenter` is None."""

    segmenter: Segmenter | None
    policy: ViewPolicy

    def map_photos(
        self, pairs: Sequence[PhotoAndMask], checks_quality: bool = True
    ) -> list[VesselMap]:
        """Return the map of each de-identified 8-bit RGB photograph and its optional mask.

        See `Segmenter.segment_batch` for `checks_quality`.
        """
        flags = [self.policy.mirror_equivariant and needs_mirroring(photo) for photo, _ in pairs]
        vessel_maps = self._map_without_mirroring(
            [
                (mirror_image(photo), None if mask is None else mirror_image(mask))
                if is_mirrored
                else (photo, mask)
                for (photo, mask), is_mirrored in zip(pairs, flags, strict=True)
            ],
            checks_quality,
        )
        return [
            vessel_map.mirror() if is_mirrored else vessel_map
            for vessel_map, is_mirrored in zip(vessel_maps, flags, strict=True)
        ]

    def map_edit(self, photo: np.ndarray) -> VesselMap:
        """Segment an edit of a gradable photograph. A rejection would drop the strongest edits."""
        return replace(self.map_photos([(photo, None)], checks_quality=False)[0], problem="")

    def _map_without_mirroring(
        self, pairs: Sequence[PhotoAndMask], checks_quality: bool
    ) -> list[VesselMap]:
        policy = self.policy
        if not self.segmenter:
            return [resample_mask(photo, mask, policy.rectangular_field) for photo, mask in pairs]
        photos = [photo for photo, _ in pairs]
        return [
            VesselMap.from_segmentation(segmentation, policy.require_posterior_pole)
            for segmentation in self.segmenter.segment_batch(
                photos, policy.rectangular_field, checks_quality
            )
        ]
