"""The section on the participants: their flow through the study, and their characteristics."""

from collections.abc import Iterator

import pandas as pd

from ropml.cohort.identifiers import is_code_header, is_group_header
from ropml.measures import MAJOR_CONCEPTS, STUDY_CATALOGUE
from ropml.views.blocks import Block, Details, FigureBlock, Section, TableBlock
from ropml.views.evaluation_blocks import build_exclusion_block
from ropml.views.formatting import format_number
from ropml.views.report.flow import count_participant_flow, plot_participant_flow
from ropml.views.report.inputs import ReportInputs

MAX_LEVELS = 8  # a text column with more distinct values is not a characteristic
MAX_NUMERIC_LEVELS = 2  # a numeric column with more is summarised by its quartiles
STRUCTURAL_COLUMNS = r"id|patient|label|eye|visit|split|fold|has_disc|grader_\d+"


def build_cohort_section(inputs: ReportInputs) -> Section:
    usable, cohort, ungradable = inputs.usable, inputs.cohort, inputs.tables["ungradable"]
    blocks: list[Block] = [
        f"{len(usable)} photographs of {usable['patient'].nunique()} infants were analysed. "
        + (
            "No infant is in two folds."
            if inputs.is_cross_validated
            else "No infant is in both the training and the test set, or in two folds."
        ),
        FigureBlock(
            "participant_flow",
            "The flow of photographs and infants through the study.",
            plot_participant_flow(
                count_participant_flow(cohort.grades, inputs.import_exclusions, ungradable, usable)
            ),
        ),
        TableBlock(
            "cohort_characteristics",
            "The analysed cohort: counts (percentages) and medians (interquartile ranges). A "
            "column that is constant within infants is summarised over infants.",
            summarize_cohort(usable, inputs.features, inputs.cohort.synthetic),
        ),
    ]
    if agreement := cohort.agreement:
        blocks.append(
            f"On the {agreement['photographs']} photographs with several grades, pairs of the "
            f"{agreement['graders']} graders agreed {format_number(agreement['pairwise'], '.0%')} "
            f"of the time (Fleiss' kappa {format_number(agreement['kappa'])})."
        )
    count_blocks = [
        TableBlock(
            "split_counts",
            "Photographs and infants by grade. An infant with two grades counts in both.",
            _count_splits(usable),
        ),
        build_exclusion_block(inputs.import_exclusions, ungradable),
    ]
    return Section("cohort", "Cohort", [*blocks, Details("Folds and exclusions", count_blocks)])


def summarize_cohort(
    usable: pd.DataFrame, features: pd.DataFrame, is_synthetic: bool = False
) -> pd.DataFrame:
    """Return a row per characteristic, with a column for everyone and one for each group.

    The groups are the training and the test set, or else the infants' most severe grades.
    """
    photos = usable.reset_index(drop=True)
    groups = {"All": pd.Series(True, photos.index)}
    if (is_test := photos["split"] == "test").any():
        groups |= {"Training set": ~is_test, "Test set": is_test}
    elif photos["label"].cat.ordered:
        worst_labels = photos.groupby("patient")["label"].transform("max")
        if len(names := worst_labels.sort_values().unique()) > 1:
            groups |= {f"Worst grade {name}": worst_labels == name for name in names}
    units = {"Infants": ["patient"], "Eyes": ["patient", "eye"]}
    units |= {"Eye examinations": ["patient", "eye", "visit"], "Photographs": ["id"]}
    rows: list[list[str]] = []
    for name, keys in units.items():
        # An unknown eye or visit would make the count wrong.
        if set(keys) <= set(photos) and photos[keys].replace("", None).notna().all(axis=None):
            counts = [len(photos.loc[mask, keys].drop_duplicates()) for mask in groups.values()]
            rows.append([name, *map(str, counts)])
    for title, values in _list_characteristics(photos, features, is_synthetic):
        rows += _summarize_column(title, values, list(groups.values()))
    return pd.DataFrame(rows, columns=["Characteristic", *groups])


def _list_characteristics(
    photos: pd.DataFrame, features: pd.DataFrame, is_synthetic: bool
) -> Iterator[tuple[str, pd.Series]]:
    """Yield each title and its values: one for each photograph, or for each infant's first."""
    is_first = ~photos["patient"].duplicated()
    if photos["label"].cat.ordered:
        yield (
            "Infants by worst grade",
            photos.groupby("patient")["label"].transform("max")[is_first],
        )
    yield "Photographs by grade", photos["label"]
    # The other columns of a drawn cohort are the generator's parameters.
    for name in (
        [] if is_synthetic else photos.columns[~photos.columns.str.fullmatch(STRUCTURAL_COLUMNS)]
    ):
        values = photos[name].mask(photos[name] == "")
        if is_group_header(name) or (is_code_header(name) and values.nunique() <= MAX_LEVELS):
            values = values.astype(object)  # a site's number has no median
        by_infant = values.groupby(photos["patient"])
        if by_infant.nunique().max() <= 1:
            yield f"{name}, of infants", by_infant.transform("first")[is_first]
        else:
            yield f"{name}, of photographs", values
    for name in MAJOR_CONCEPTS:
        definition = STUDY_CATALOGUE[name]
        yield f"{definition.label} ({definition.unit})", features[name].set_axis(photos.index)


def _summarize_column(title: str, values: pd.Series, masks: list[pd.Series]) -> list[list[str]]:
    samples = [values[mask[values.index]] for mask in masks]
    level_count = values.nunique()
    if pd.api.types.is_any_real_numeric_dtype(values) and level_count > MAX_NUMERIC_LEVELS:
        rows = [[title, *map(_format_quartiles, samples)]]
    elif level_count <= MAX_LEVELS or isinstance(values.dtype, pd.CategoricalDtype):
        rows = [
            [
                f"{title}: {format(level, 'g') if isinstance(level, float) else level}",
                *(_format_fraction(sample.isin([level])) for sample in samples),
            ]
            for level in values.dropna().sort_values().unique()
        ]
    else:
        return []
    if values.isna().any():
        rows.append([f"{title}: missing", *(_format_fraction(item.isna()) for item in samples)])
    return rows


def _format_quartiles(values: pd.Series) -> str:
    if values.isna().all():
        return "–"
    median, low, high = (
        format(value, ".0f" if abs(value) >= 99.95 else "#.3g")
        for value in values.astype(float).quantile([0.5, 0.25, 0.75])
    )
    return f"{median} ({low} to {high})"


def _format_fraction(mask: pd.Series) -> str:
    return f"{mask.sum()} ({mask.mean():.0%})" if len(mask) else "–"


def _count_splits(usable: pd.DataFrame) -> pd.DataFrame:
    is_test = usable["split"] == "test"
    prefix = "Training, fold" if is_test.any() else "Fold"
    subsets = {f"{prefix} {fold}": rows for fold, rows in usable[~is_test].groupby("fold")}
    if is_test.any():
        subsets |= {"Training, all folds": usable[~is_test], "Test": usable[is_test]}
    return pd.DataFrame(
        [
            (name, label, len(group), group["patient"].nunique(), (~group["has_disc"]).sum())
            for name, rows in (subsets | {"All": usable}).items()
            for label, group in rows.groupby("label", observed=False)
        ],
        columns=["Set", "Grade", "Photographs", "Infants", "Photographs without an optic disc"],
    )
