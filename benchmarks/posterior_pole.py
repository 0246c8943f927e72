"""Which views are refused for too little posterior pole, and where do the measures begin to move?

    python benchmarks/posterior_pole.py [--development]

The photographs are HVDROPDB's optic disc set, or with --development its vessel set, which also has
peripheral views. To simulate a worse view, the vessel map of a well-centred one is masked by a
field that is shifted away from the disc. Changes are RMS, in standard deviations between eyes.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from real_photos import list_development_paths, list_held_out_paths, read_small_photo

from ropml.inference.measurement import measure_features
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import WORKING_SIZE, load_segmenter
from ropml.segmentation.posterior_pole import detect_posterior_pole

FEATURES = ["major_width", "major_tortuosity"]
RADIUS = WORKING_SIZE / 2
RIM_DISTANCES = (75, 50, 35, 0, -50)  # working pixels from the disc's centre; negative is outside
MIN_CENTRED_DISTANCE = 125


def shift_field(vessel_map: VesselMap, rim_distance: float) -> VesselMap:
    offset = RADIUS - np.array(vessel_map.disc)
    x, y = vessel_map.disc + offset / np.hypot(*offset) * (RADIUS - rim_distance)
    rows, columns = np.indices(vessel_map.pixels.shape)
    mask = vessel_map.retina_mask & (np.hypot(columns - x, rows - y) < RADIUS)
    shifted = replace(vessel_map, pixels=vessel_map.pixels * mask, retina_mask=mask)
    return shifted if rim_distance > 0 else replace(shifted, disc=None, disc_diameter=None)


def measure_logarithms(vessel_map: VesselMap) -> pd.Series:
    return np.log(pd.Series(measure_features(vessel_map).features, FEATURES, float))


def main() -> None:
    paths = list_development_paths() if "--development" in sys.argv else list_held_out_paths()
    views, baselines, changes = [], [], []
    for path in (path for path in paths if "hvdropdb" in path.parts):
        result = load_segmenter().segment_in_working_frame(read_small_photo(path))
        is_shown_by_vessels = detect_posterior_pole(result.vessels, result.frame.retina_mask, None)
        views.append((bool(result.disc), result.shows_posterior_pole, is_shown_by_vessels))
        vessel_map = VesselMap.from_segmentation(result)
        if vessel_map.problem or not result.disc:
            continue
        baselines.append(measure_logarithms(vessel_map))
        if RADIUS - np.hypot(*np.subtract(result.disc, RADIUS)) >= MIN_CENTRED_DISTANCE:
            for distance in RIM_DISTANCES:
                shifted = measure_logarithms(shift_field(vessel_map, distance))
                changes.append((shifted - baselines[-1]).rename(distance))
    table = pd.DataFrame(views, columns=["disc found", "accepted", "accepted without the disc"])
    print(table.groupby("disc found").agg(lambda flags: f"{flags.sum()}/{len(flags)}"))
    squares = (pd.DataFrame(changes) / pd.DataFrame(baselines).std()) ** 2
    print(f"\nChange by the disc's distance from the rim, in {len(squares.loc[0])} views:")
    print(np.sqrt(squares.groupby(level=0).mean()).round(2))


if __name__ == "__main__":
    main()
