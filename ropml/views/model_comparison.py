"""The page and terminal summary of `ropml compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ropml.batching import split_into_batches
from ropml.classifier.intervals import linearize_auc
from ropml.cohort.store import get_image_path
from ropml.comparison.model_results import ModelResults
from ropml.comparison.pairing import PairedPredictions
from ropml.comparison.side_by_side import (
    join_explanations,
    list_changed_settings,
    list_disagreements,
)
from ropml.images import read_photo
from ropml.study import paths
from ropml.views.blocks import (
    Block,
    BulletList,
    Details,
    FigureBlock,
    Heading,
    Note,
    Notice,
    Section,
    TableBlock,
    select_estimate,
)
from ropml.views.document import write_document
from ropml.views.formatting import format_estimate, format_p_value
from ropml.views.roc import draw_roc_curve
from ropml.views.style import apply_style, assign_colours, create_figure

METRIC_NAMES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "accuracy": "Accuracy",
    "brier": "Brier score (lower is better)",
    "kappa": "Quadratic kappa",
}
EXPLANATION_CAPTIONS = {
    "intervention_effects": "The effect of editing each sign on each class's log-odds.",
    "headline": "The effect of each concept on each class, by concept vectors in the last layer.",
    "opinion_scores": "The scores of the second opinion's explanations.",
}
MAX_PHOTOS = 6
MAX_COLUMNS = 3
MAX_VISIBLE_CASES = 10
METHOD_NOTE = (
    "Intervals and p-values are two-sided, with the patient as the sampling unit. An interval is "
    "not adjusted for multiple comparisons; the adjusted p-value is, by Holm's method: among the "
    "primary rows for those, and over all rows for the rest. They describe these trained models, "
    "and not the variation between training runs."
)


def format_comparison_summary(
    models: Mapping[str, ModelResults], paired: PairedPredictions, differences: pd.DataFrame
) -> str:
    """Return the sources, the test set and the primary results, a line each."""
    lines = [f"{name}: {model.source}" for name, model in models.items()]
    lines += [_describe_test_set(paired), *_describe_omissions(paired)]
    if (trained_on := _get_data_origin(models)) != "real":
        lines.append(f"The training data is {trained_on}: not a clinical result.")
    return "\n".join([*lines, *_describe_primary_results(next(iter(models)), differences)])


def write_comparison_report(
    models: Mapping[str, ModelResults],
    paired: PairedPredictions,
    differences: pd.DataFrame,
    study_directories: Sequence[Path],
    output_directory: Path,
) -> None:
    """Write the page. Photographs are shown if one of `study_directories` has them."""
    baseline = next(iter(models))
    target = differences.loc[differences["is_primary"], "label"].iloc[-1]
    summary: list[Block] = [
        BulletList([f"{name}: {model.source}" for name, model in models.items()]),
        _describe_test_set(paired),
        *map(Notice, _describe_omissions(paired)),
        *_describe_primary_results(baseline, differences),
    ]
    roc_caption = "Each model's ROC curve, on the same photographs."
    sections = [
        Section("summary", "Summary", summary),
        Section("settings", "Changed settings", _build_settings_blocks(models)),
        Section("roc", "ROC curves", [FigureBlock("roc", roc_caption, _plot_roc_curves(paired))]),
        Section("differences", "Paired differences", _build_metric_blocks(paired, differences)),
        Section("explanations", "Explanations", _build_explanation_blocks(models)),
        Section("cases", "Disagreements", _build_case_blocks(paired, target, study_directories)),
    ]
    table = differences.copy()
    table.insert(1, "source", [models[name].source for name in table["model"]])
    table.insert(2, "baseline_source", models[baseline].source)
    write_document(
        output_directory,
        "Model comparison",
        sections,
        trained_on=_get_data_origin(models),
        data_tables={"comparison": table},
        data_descriptions={"comparison": "every model's paired differences from the first"},
    )


def _get_data_origin(models: Mapping[str, ModelResults]) -> str:
    return next(
        (model.trained_on for model in models.values() if model.trained_on != "real"), "real"
    )


def _describe_test_set(paired: PairedPredictions) -> str:
    images = paired.images
    patient_counts = images.groupby("label")["patient"].nunique()
    counts = [f"{patient_counts.get(name, 0)} with {name}" for name in paired.test_set.classes]
    return (
        f"Paired on {len(images)} photographs of {images['patient'].nunique()} patients: "
        f"{', '.join(counts)}."
    )


def _describe_omissions(paired: PairedPredictions) -> list[str]:
    counts = [f"{count} of {name}'s" for name, count in paired.omitted_counts.items() if count]
    sentence = (
        f"The test sets differ. Photographs that another model lacks are left out: "
        f"{', '.join(counts)}. If a model rejected them as ungradable, this flatters it."
    )
    return [sentence] if counts else []


def _describe_primary_results(baseline: str, differences: pd.DataFrame) -> Iterator[str]:
    primary_rows = differences[differences["is_primary"]]
    p_name = "adjusted p" if len(primary_rows) > 1 else "p"
    for row in primary_rows.to_dict("records"):
        if pd.isna(row["p_value"]):
            verdict = "There are too few patients for a test."
        elif row["is_significant"]:
            verdict = f"{row['model']} is {'better' if row['difference'] > 0 else 'worse'}."
        else:
            verdict = "No difference is shown, which does not prove the models equal."
        yield (
            f"AUC for {row['label']}: {row['model']} {row['value']:.3f}, {baseline} "
            f"{row['baseline_value']:.3f}; difference "
            f"{format_estimate(row['difference'], row['low'], row['high'], '+z.3f')}, "
            f"{p_name} {format_p_value(row['p_adjusted'])}. {verdict}"
        )


def _build_settings_blocks(models: Mapping[str, ModelResults]) -> list[Block]:
    table = list_changed_settings(models)
    if len(table.columns.drop("setting")) < 2:
        return ["A file of scores has no settings, so there are none to compare."]
    if table.empty:
        return [f"{', '.join(table.columns.drop('setting'))} have the same settings."]
    caption = "The settings that differ. Those under tuned were selected by the search."
    return [TableBlock("settings", caption, table.rename(columns={"setting": "Setting"}))]


def _build_metric_blocks(paired: PairedPredictions, differences: pd.DataFrame) -> list[Block]:
    baseline = next(iter(paired.predictions))
    blocks: list[Block] = [Note(METHOD_NOTE)]
    if names := paired.list_models_without_probabilities():
        blocks.append(
            f"The scores of {', '.join(names)} are not probabilities of all classes that sum to 1 "
            "in every row, so they give no accuracy, Brier score or kappa."
        )
    for name in differences["model"].unique():
        rows = differences[differences["model"] == name].sort_values(
            "metric", key=lambda metrics: metrics.map(list(METRIC_NAMES).index), kind="stable"
        )
        metric_names = rows["metric"].map(METRIC_NAMES)
        table = pd.DataFrame(
            {
                "Metric": metric_names.mask(rows["is_primary"], metric_names + " (primary)"),
                "Class": rows["label"],
                baseline: rows["baseline_value"],
                name: rows["value"],
                **select_estimate(rows, "Difference", ["difference", "low", "high"]),
                "p": rows["p_value"],
                "Adjusted p": rows["p_adjusted"],
            }
        )
        formats = {baseline: ".3f", name: ".3f", "Difference": "+z.3f", "p": "p", "Adjusted p": "p"}
        caption = f"{name} minus {baseline}, with 95% confidence intervals."
        blocks += [
            Heading(f"{name} against {baseline}"),
            TableBlock(f"differences_{name}", caption, table, formats),
        ]
    return blocks


def _build_explanation_blocks(models: Mapping[str, ModelResults]) -> list[Block]:
    blocks: list[Block] = [
        TableBlock(
            name,
            EXPLANATION_CAPTIONS[name],
            table.rename(columns={"label": "Class"}).rename(
                columns={key: key.capitalize() for key in ("concept", "kind", "score")}
            ),
        )
        for name, table in join_explanations(models).items()
    ]
    note = "Each study's own estimates and 95% confidence intervals. They are not paired tests."
    return [Note(note), *blocks] if blocks else ["No source has explanation scores."]


def _build_case_blocks(
    paired: PairedPredictions, target: str, study_directories: Sequence[Path]
) -> list[Block]:
    cases, names = list_disagreements(paired, target), list(paired.predictions)
    blocks: list[Block] = [
        f"The models disagree on {len(cases)} of {len(paired.images)} photographs, from "
        f"{cases['patient'].nunique()} patients."
    ]
    if paired.list_models_without_probabilities():
        blocks.append(
            Note(
                "Not every model has class probabilities. So each rates as high its top scores "
                f"for {target}, as many as there are such photographs."
            )
        )
    if cases.empty:
        return blocks
    photo_paths = {
        id: path
        for id in cases["id"][:MAX_PHOTOS]
        if id.isalnum()  # a file of scores may name an original photograph by its absolute path
        for directory in study_directories
        if (path := get_image_path(directory / paths.SOURCE, "photos", id)).is_file()
    }
    if photo_paths:
        figure = _plot_photos(cases.set_index("id"), photo_paths, names)
        blocks.append(FigureBlock("disagreements", "The largest disagreements.", figure))
    headings = {"id": "Image", "patient": "Patient", "label": "Grade", "rank_gap": "Rank gap"}
    caption = (
        f"Each model's class and its score for {target}. The rank gap is the range of the "
        "photograph's percentile ranks by those scores."
    )
    table = TableBlock(
        "disagreements", caption, cases.rename(columns=headings), {"Rank gap": ".0%"}
    )
    is_long = len(cases) > MAX_VISIBLE_CASES
    return [*blocks, Details(f"All {len(cases)} disagreements", [table]) if is_long else table]


@apply_style()
def _plot_roc_curves(paired: PairedPredictions) -> Figure:
    test_set, colours = paired.test_set, assign_colours(list(paired.predictions))
    curves: dict[str, dict[str, np.ndarray]] = {}
    for target in test_set.endpoints:
        if not 0 < test_set.find_positives(target).mean() < 1:
            continue
        for name, rows in paired.predictions.items():
            if (scores := test_set.select_scores(rows, target)) is not None:
                curves.setdefault(target, {})[name] = scores
    figure, axes = _create_grid(len(curves), 3.4, 3.4)
    for ax, (target, scores_by_model) in zip(axes, curves.items(), strict=True):
        is_positive = test_set.find_positives(target)
        lines = [
            draw_roc_curve(
                ax, is_positive, scores, _label_curve(name, scores, is_positive), colours[name]
            )
            for name, scores in scores_by_model.items()
        ]
        for index, line in enumerate(lines):  # so that coinciding curves stay visible
            line.set_linestyle(("-", "--", ":", "-.")[index % 4])
        ax.legend(handles=lines, loc="lower right")
        ax.set_title(target)
    return figure


def _label_curve(name: str, scores: np.ndarray, is_positive: np.ndarray) -> str:
    return f"{name}, AUC {linearize_auc(scores, is_positive)[0]:.3f}"


@apply_style()
def _plot_photos(cases: pd.DataFrame, photo_paths: Mapping[str, Path], names: list[str]) -> Figure:
    figure, axes = _create_grid(len(photo_paths), 2.4, 2.1 + 0.08 * len(names))
    for ax, (id, path) in zip(axes, photo_paths.items(), strict=True):
        labels = [f"{name}: {cases.loc[id, name]}" for name in names]
        predictions = "\n".join(map(", ".join, split_into_batches(labels, 2)))
        ax.imshow(read_photo(path))
        ax.set_title(f"{id}\nGraded {cases.loc[id, 'label']}\n{predictions}", size=8)
        ax.set_axis_off()
    return figure


def _create_grid(panel_count: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    """Return a figure and its flat array of axes. `width` and `height` are each panel's."""
    row_count, column_count = -(-panel_count // MAX_COLUMNS), min(panel_count, MAX_COLUMNS)
    figure, axes = create_figure(row_count, column_count, width * column_count, height * row_count)
    for ax in axes.flat[panel_count:]:
        ax.remove()
    return figure, axes.flat[:panel_count]
