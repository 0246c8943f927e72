"""A classifier's input for a photograph that is not stored in a study."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ropml.classifier.inputs import InputSpec
from ropml.inference.measurement import measure_features
from ropml.inference.vessel_maps import VesselMap


def prepare_input(
    spec: InputSpec, vessel_map: VesselMap, features: Mapping[str, float] | None = None
) -> np.ndarray:
    """Return the input that `read_inputs` would give for the same photograph in a study.

    Args:
        spec: The classifier's input.
        vessel_map: With its `photo`, unless `spec` reads only the map.
        features: Those of `measure_features`. With None they are measured if `spec` reads them,
            even if the map has a `problem`, as an extreme edit may.
    """
    if spec.reads_measures and features is None:
        features = measure_features(replace(vessel_map, problem="")).features
    return spec.prepare(vessel_map.pixels, vessel_map.photo, features)
