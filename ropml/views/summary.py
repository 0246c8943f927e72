"""A study's results as a few sentences. `ropml.checks` decides what they may claim."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from ropml.checks.agreement import compare_scores, find_disagreements
from ropml.checks.cautions import SYNTHETIC_NOTICES, find_cautions
from ropml.checks.intervention import MAX_SURVIVING_FRACTION, assess_intervention
from ropml.checks.reliance import assess_reliance
from ropml.checks.significance import get_headline_classes, select_headline_effects
from ropml.classifier.saved import ModelCard
from ropml.intervention import Intervention
from ropml.intervention.separation import SURVIVES_ERASURE
from ropml.views.baselines import describe_baselines
from ropml.views.formatting import (
    INITIAL_WEIGHTS_LABELS,
    METRIC_LABELS,
    describe_concept,
    format_count,
    format_estimate,
    get_concept_label,
    join_phrases,
)
from ropml.views.intervention import describe_disagreements, describe_intervention
from ropml.views.report.graders import describe_non_inferiority
from ropml.views.report.screening import describe_screening

PHOTO_INPUT_NOTICE = (
    "The classifier sees the photograph itself, so it can learn the camera, the exposure or the "
    "fundus colour in place of the disease."
)
MAX_LISTED_EFFECTS = 6
LINE_WIDTH = 96

Results = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class SummarySection:
    """One section of a study's summary.

    Attributes:
        heading: The section's title.
        sentences: A non-technical account, for a clinician.
        metric_lines: The numbers for a paper: an introduction, then a line for each.
    """

    heading: str
    sentences: list[str]
    metric_lines: list[str]


def summarize_study(card: ModelCard, results: Results) -> list[SummarySection]:
    """Return the sections on reliance, performance and limitations."""
    return [
        SummarySection(
            "What it relies on",
            _describe_evidence(card, results),
            _format_effects(card, results["headline"], results["inner"]),
        ),
        SummarySection(
            "How well it does",
            [
                *describe_performance(card, results),
                *describe_baselines(results),
                *describe_clinical_tests(results),
            ],
            format_metrics(card, results, card.trained_on if card.synthetic else "held-out"),
        ),
        SummarySection(
            "How far to trust that",
            [
                *_describe_origin(card),
                *describe_limitations(card, results),
                describe_second_opinion(results),
            ],
            [],
        ),
    ]


def format_sections(sections: Iterable[SummarySection]) -> str:
    """Return `sections` as wrapped text for the terminal."""
    lines = []
    for section in sections:
        lines.append(section.heading)
        for text in (" ".join(section.sentences), *section.metric_lines):
            lines.append(textwrap.fill(f"  {text}", LINE_WIDTH, subsequent_indent="    "))
    return "\n".join(lines)


def format_metrics(card: ModelCard, results: Results, test_set_label: str) -> list[str]:
    """Return an introduction that includes `test_set_label`, then a line for each main metric."""
    predictions = results["predictions"]
    return [
        f"Trained from {INITIAL_WEIGHTS_LABELS[card.start.kind]}; tested on {len(predictions)} "
        f"{test_set_label} photographs of {predictions['patient'].nunique()} patients "
        "(95% intervals):",
        *list_metric_lines(results),
    ]


def list_metric_lines(results: Results) -> list[str]:
    """Return the AUCs, the accuracy and kappa, each with its name and confidence interval."""
    metrics = results["evaluation"]
    return [
        f"{METRIC_LABELS[row.metric]}{row.label}: "
        + format_estimate(row.value, row.low, row.high, "z.3f")
        for row in metrics[metrics["metric"].isin(["auc", "accuracy", "kappa"])].itertuples()
    ]


def describe_cautions(card: ModelCard, results: Results) -> list[str]:
    """Return a sentence for each caution that applies to the evaluation in `results`."""
    return _describe_origin(card) + _describe_sample(results)


def _describe_origin(card: ModelCard) -> list[str]:
    return [SYNTHETIC_NOTICES[card.trained_on]] if card.synthetic else []


def _describe_sample(results: Results) -> list[str]:
    cautions, sentences = find_cautions(results), []
    if cautions.has_few_patients:
        sentences.append(
            f"Only {cautions.smallest_patient_count} tested patient(s) are graded "
            f"{cautions.smallest_class}, so the metrics are imprecise: quote them with their "
            "confidence intervals."
        )
    if class_names := cautions.chance_level_classes:
        sentences.append(
            f"The classifier is not shown to beat chance for {', '.join(class_names)}, so "
            "explanations describe the network and not the disease."
        )
    if count := cautions.ungradable_count:
        sentences.append(f"{count} photograph(s) could not be graded, and are in no metric.")
    return sentences


def describe_limitations(card: ModelCard, results: Results) -> list[str]:
    """Return the limitations of a study's results, other than synthetic training data."""
    sentences = _describe_sample(results)
    if not card.synthetic:
        sentences.append("It was trained and evaluated in one cohort; on another it may do worse.")
    if count := results["screening"]["out_of_distribution"].sum():
        sentences.append(
            f"{count:.0f} evaluated photograph(s) are out of distribution: the metrics include "
            "them, but `ropml predict` would not grade them."
        )
    if warning_count := (~results["checks"]["passed"]).sum():
        sentences.append(f"{format_count(warning_count, 'data check')} gave a warning.")
    explained_variance = results["remainder"].set_index("score").loc["accounted", "value"]
    if pd.notna(explained_variance):
        first, *others = results["headline"]["concept"].unique()
        concepts = get_concept_label(first, lowercase=True) + f" and {len(others)} more" * bool(
            others
        )
        sentences.append(
            f"The concepts that were tested ({concepts}) account for "
            f"{max(explained_variance, 0):.0%} of the variation in its output; what lies behind "
            "the rest is unknown."
        )
    return sentences


def describe_second_opinion(results: Results) -> str:
    """Say how often the monotonic network agrees with the classifier."""
    merged = results["predictions"].merge(results["opinions"], on="id")
    return (
        "A second model, which sees only measures of the vessels, gave the classifier's grade to "
        f"{(merged['predicted_x'] == merged['predicted_y']).mean():.0%} of the photographs."
    )


def describe_performance(card: ModelCard, results: Results) -> list[str]:
    """Return the accuracy and, for ordered classes, the counts for the most severe one."""
    predictions = results["predictions"]
    accuracy = results["evaluation"].query("metric == 'accuracy'").iloc[0]
    accuracy_text = format_estimate(accuracy.value, accuracy.low, accuracy.high, ".0%")
    sentences = [
        f"On {len(predictions)} photographs of infants that it had not seen, the classifier "
        f"agreed with the grade in {accuracy_text}."
    ]
    if card.ordered:
        severe_class = card.classes[-1]
        is_flagged = predictions[f"flagged_{severe_class}"]
        is_severe = predictions["label"] == severe_class
        sentences.append(
            f"It flagged {is_flagged[is_severe].sum()} of the {is_severe.sum()} graded "
            f"{severe_class}, and wrongly flagged {is_flagged[~is_severe].sum()} of the other "
            f"{(~is_severe).sum()}."
        )
    return sentences


def describe_clinical_tests(results: Results) -> list[str]:
    """Return the screening results and the test against the graders, where there are any."""
    sentences = describe_screening(results) if "endpoints" in results else []
    if len(results.get("non_inferiority", ())):
        sentences.append(describe_non_inferiority(results["non_inferiority"]))
    return sentences


def _describe_evidence(card: ModelCard, results: Results) -> list[str]:
    """Lead with the edits. Regression describes only the concepts that they leave untested."""
    intervention, labels = Intervention.from_tables(results), get_headline_classes(card)
    sentences = [PHOTO_INPUT_NOTICE] if card.input_spec.reads_photo else []
    sentences += describe_intervention(intervention, labels)
    sentences += describe_disagreements(find_disagreements(compare_scores(results, labels)))
    return sentences + _describe_untested_concepts(card, results)


def summarize_reliance(card: ModelCard, results: Results) -> list[str]:
    """Say what the classifier responds to, without the sizes of the effects."""
    intervention = Intervention.from_tables(results)
    findings = assess_intervention(intervention, get_headline_classes(card))
    sentences = []
    for label, rows in findings.signs.groupby("label", sort=False):
        signs = [
            f"{'more' if row.effect > 0 else 'less'} {row.concept}" for row in rows.itertuples()
        ]
        sentences.append(
            f"When the vessels are edited, it leans towards {label} with {join_phrases(signs)}."
        )
    if signs := findings.other_signs.dropna(subset="p_value")["concept"].unique().tolist():
        sentences.append(f"The edits neither show nor rule out an effect of {' or '.join(signs)}.")
    if nuisances := findings.nuisances["concept"].unique().tolist():
        sentences.append(f"It also responds to the photograph's {join_phrases(nuisances)}.")
    erasures = intervention.separation.query(f"quantity == '{SURVIVES_ERASURE}'")
    erasures = erasures[erasures["label"].isin(get_headline_classes(card))]
    if len(findings.shortcuts):
        sentences.append("It may use a shortcut: something other than tortuosity and dilation.")
    elif len(erasures) and (erasures["fraction_high"] <= MAX_SURVIVING_FRACTION).all():
        sentences.append("With the vessels erased, it loses most of what tells the grades apart.")
    else:
        sentences.append("A shortcut, such as the camera, is neither shown nor ruled out.")
    return sentences + _describe_untested_concepts(card, results)


def _describe_untested_concepts(card: ModelCard, results: Results) -> list[str]:
    tested_signs = results["intervention_effects"].dropna(subset="p_value")["concept"]
    scores = results["headline"][~results["headline"]["sign"].isin(tested_signs)]
    if len(tested_signs) and select_headline_effects(card, scores).empty:
        return []
    first, *rest = describe_reliance(card, scores)
    return [f"By regression, {first[0].lower()}{first[1:]}", *rest]


def describe_reliance(card: ModelCard, scores: pd.DataFrame) -> list[str]:
    """Describe the effects in `scores`, a study's `headline` table."""
    reliance = assess_reliance(card, scores)
    if not reliance.is_estimable:
        return [
            "No concept's effect could be estimated. The usual cause is too few evaluated infants."
        ]
    target = card.classes[-1] if card.ordered else "any class"
    if not reliance.effect_groups:
        return [
            f"No concept is shown to move it towards or away from {target}, on its own. "
            "That doesn't prove that it ignores them."
        ]
    sentences = []
    for group in reliance.effect_groups:
        conditions = [_describe_condition(term, group.is_positive) for term in group.terms]
        sentences.append(f"It leans towards {group.label} {join_phrases(conditions)}.")
    if terms := [get_concept_label(term, lowercase=True) for term in reliance.inconclusive_terms]:
        sentences.append(
            f"A separate effect of {join_phrases(terms)} on {target} is neither shown nor ruled "
            "out."
        )
    return sentences


def _describe_condition(term: str, is_positive: bool) -> str:
    column, separator, level = term.partition("=")
    if separator:  # one level of a categorical column
        return f"when {column} is {'' if is_positive else 'not '}{level}"
    return f"with {'more' if is_positive else 'less'} {get_concept_label(term, lowercase=True)}"


def _format_effects(card: ModelCard, scores: pd.DataFrame, inner_scores: pd.DataFrame) -> list[str]:
    if (significant := select_headline_effects(card, scores)).empty:
        return []
    br_scores = inner_scores.set_index(["concept", "label"])["br"]
    lines = [
        "Change in log-odds for one standard deviation more, by regression with other signs held "
        f"(and Br at {inner_scores['layer'].iloc[0]}):"
    ]
    for row in significant.head(MAX_LISTED_EFFECTS).itertuples():
        effect = format_estimate(row.effect, row.effect_low, row.effect_high, "+z.2f")
        br = br_scores[row.concept, row.label]
        lines.append(
            f"{describe_concept(row.concept)}: {effect} for {row.label}; "
            f"Br {'undefined' if pd.isna(br) else format(br, '+z.1f')}"
        )
    return lines
