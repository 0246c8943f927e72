"""The section on the vessel measures."""

import pandas as pd

from ropml.measures import STUDY_CATALOGUE
from ropml.views.blocks import Block, Details, FigureBlock, Note, Section
from ropml.views.formatting import get_concept_label, join_phrases
from ropml.views.ranking import plot_densities, plot_gallery, plot_ranking
from ropml.views.report.inputs import ReportInputs

MAX_NAMED_FEATURES = 3
MAX_DENSITIES = 10
MAX_GALLERIES = 3


def build_features_section(inputs: ReportInputs) -> Section:
    is_train = (inputs.usable["split"] == "train").to_numpy()
    features, labels = inputs.features[is_train], inputs.usable.loc[is_train, "label"]
    ranking = inputs.tables["ranking"]
    top_names = ranking["feature"].head(MAX_DENSITIES).tolist()
    top_labels = [get_concept_label(name, lowercase=True) for name in top_names]
    ranking_blocks: list[Block] = [
        FigureBlock(
            "ranking",
            "The measures that random forests rank highest, over bootstrap resamples of infants.",
            plot_ranking(ranking),
        ),
        FigureBlock(
            "densities",
            "The leading measures in each class.",
            plot_densities(features, labels, inputs.card.classes, top_names),
        ),
    ]
    # One gallery per feature family, since a family's statistics order the maps similarly.
    names = pd.Series(list(inputs.concept_metadata["ranges"]) or top_names)
    families = names.map(lambda name: STUDY_CATALOGUE[name].family)
    galleries: list[Block] = [
        FigureBlock(
            f"gallery_{name}",
            f"Vessel maps sorted by {get_concept_label(name, lowercase=True)}.",
            plot_gallery(features[name], inputs.read_map, name),
        )
        for name in names.groupby(families, sort=False).first()[:MAX_GALLERIES]
    ]
    sample = "whole cohort" if inputs.is_cross_validated else "training set"
    return Section(
        "measures",
        "Vessel measures",
        [
            f"In the {sample}, random forests rank these measures highest: "
            f"{join_phrases(top_labels[:MAX_NAMED_FEATURES])}.",
            Details("The ranking, and each class's distribution", ranking_blocks),
            Details("Vessel maps sorted by a measure", galleries),
            Note(
                "A px is 1/640 of the diameter of the camera's field of view, whatever the "
                "photograph's resolution."
            ),
        ],
    )
