"""Write the study's report: one page, with its figures and tables as separate files."""

import numpy as np
import pandas as pd

from ropml.checks.agreement import compare_scores
from ropml.checks.significance import get_headline_classes
from ropml.classifier.saved import read_model_card
from ropml.cohort import read_imported
from ropml.images import read_photo
from ropml.inference.example_cases import load_example_cases
from ropml.inference.vessel_maps import VesselMap
from ropml.stages.graph import STAGES
from ropml.stages.params import SECTIONS
from ropml.study import paths
from ropml.study.datasets import read_map
from ropml.study.feature_table import select_measures
from ropml.study.protocol import REFERENCE, list_evaluation_splits, read_out_of_fold_logits
from ropml.study.results import read_results
from ropml.study.settings import read_section
from ropml.study.tables import read_json, read_sidecar
from ropml.views.case_page import CaseView, draw_segmentation
from ropml.views.report.inputs import ReportInputs
from ropml.views.report.page import write_study_report


def run() -> None:
    write_study_report(read_report_inputs(), paths.REPORT)


def read_report_inputs() -> ReportInputs:
    """Read the study in the working directory, and explain its example cases."""
    card, cohort = read_model_card(paths.CLASSIFIER), read_imported(paths.SOURCE)
    tables, usable = read_results(), pd.read_parquet(paths.USABLE)
    tables["comparison"] = compare_scores(tables, get_headline_classes(card))
    segmentations = pd.read_parquet(paths.SEGMENTATION).set_index("id")

    def draw_images(image_id: str) -> list[np.ndarray]:
        photo = read_photo(cohort.get_photo_path(image_id))
        vessel_map = VesselMap.from_row(read_map(image_id), dict(segmentations.loc[image_id]))
        return draw_segmentation(photo, vessel_map.find_frame(photo), vessel_map)

    return ReportInputs(
        card=card,
        cohort=cohort,
        usable=usable,
        features=select_measures(usable["id"], pd.read_parquet(paths.FEATURES)),
        tables=tables,
        concept_metadata=read_sidecar(paths.CONCEPTS / "concepts.json"),
        params={
            name: read_section(name, SECTIONS[name]).model_dump()
            for name in STAGES["report"].params
        },
        recipe=read_json(paths.TUNING / "best.json"),
        has_partial_reference_validation=any(
            len(read_out_of_fold_logits(split.training_set, directory)[0]) < len(split.training_set)
            for split in list_evaluation_splits(usable)
            if (directory := split.tuning_directory / REFERENCE).exists()
        ),
        cases=[
            CaseView(case.result, f"Photograph {case.image_id}", case.label, case.explanation)
            for case in load_example_cases()
        ],
        read_map=read_map,
        draw_images=draw_images,
    )
