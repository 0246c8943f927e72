"""How far an export's graphs differ from `ropml predict`, photograph by photograph.

python benchmarks/export.py STUDY EXPORT_DIRECTORY PHOTO_DIRECTORY [PHOTO_COUNT]

EXPORT_DIRECTORY is the study's `ropml export`. Out-of-distribution photographs are included.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from ropml import load_study
from ropml.cohort.image_paths import list_image_paths
from ropml.export.graphs import collect_inputs
from ropml.export.verification import PROBABILITY_TOLERANCE, load_graph
from ropml.runtime.process import prepare_environment


def main(study: str, export_directory: str, photo_directory: str, photo_count: str = "50") -> None:
    prepare_environment()
    grader, rows = load_study(study).load_grader(allow_stale=True), []
    graphs = {path.name: load_graph(path) for path in Path(export_directory).glob("*.onnx")}
    for path in list_image_paths([Path(photo_directory)])[: int(photo_count)]:
        result = grader.grade_photo(path, allow_out_of_distribution=True).result
        if not (result and (classification := result.classification)):
            continue
        inputs = collect_inputs(result.vessel_map, result.measurement.features)
        for name, run_graph in graphs.items():
            outputs, row = run_graph(inputs), {"graph": name}
            if "vessel_map" in outputs:
                row["changed pixels"] = np.sum(outputs["vessel_map"] != inputs["vessel_map"])
            if "probabilities" in outputs:
                expected = list(classification.probabilities.values())
                row["difference"] = np.abs(outputs["probabilities"] - expected).max()
                row["above tolerance"] = int(row["difference"] > PROBABILITY_TOLERANCE)
                row["other class"] = int(outputs["predicted"] != classification.predicted_class)
            rows.append(row)
    summary = pd.DataFrame(rows).groupby("graph").agg(["count", "median", "max", "sum"])
    print(summary.T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
