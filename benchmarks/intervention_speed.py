"""CPU time of the `intervene` stage, as a ratio to its own forward passes.

Run it in a finished study, whose results/intervention it rewrites. A forward pass takes a
photograph through the segmenter and the classifier, without the quality checks.
"""

import time

import numpy as np
import pandas as pd

from ropml.runtime.process import prepare_environment
from ropml.study import paths


def measure_seconds(function):
    """Return the process's CPU seconds and the wall-clock seconds."""
    start = pd.Series({"cpu": time.process_time(), "wall": time.perf_counter()})
    function()
    return pd.Series({"cpu": time.process_time(), "wall": time.perf_counter()}) - start


def run_forward_passes(stage):
    """Load the stage's models, and apply them as often as it does, to unedited photographs."""
    photos, edits = (
        pd.read_parquet(paths.INTERVENTION / f"intervention_{name}.parquet")
        for name in ("photos", "edits")
    )
    pipeline = stage.load_study_pipeline(paths.CLASSIFIER)
    load_photo = stage.create_photo_loader(photos["id"])
    for index, versions in edits.groupby("photo"):
        photo = load_photo(index)
        maps = [photo.vessel_map.attach_photo(photo.pixels, photo.frame)] * len(versions)
        if pipeline.segment:  # the original's map is stored
            maps[1:] = [pipeline.segment(photo.pixels) for _ in maps[1:]]
        for batch in split_into_batches(maps, BATCH_SIZE):
            pipeline.predict(np.stack([prepare_input(pipeline.input_spec, item) for item in batch]))
    print(f"{len(edits)} passes of {edits['photo'].nunique()} photographs")


if __name__ == "__main__":
    prepare_environment()
    from ropml.batching import split_into_batches
    from ropml.inference.edited_responses import BATCH_SIZE
    from ropml.inference.network_inputs import prepare_input
    from ropml.stages import intervene

    import_seconds = time.process_time()
    stage_seconds = measure_seconds(intervene.run)
    pass_seconds = measure_seconds(lambda: run_forward_passes(intervene))
    print(f"Imports: {import_seconds:.1f} CPU s")
    print(pd.DataFrame({"stage": stage_seconds, "passes": pass_seconds}).round(1))
    print(f"Ratio of CPU time: {stage_seconds['cpu'] / pass_seconds['cpu']:.2f}")
