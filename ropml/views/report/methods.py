"""A methods paragraph, written from a study's settings and results."""

from collections.abc import Callable, Iterator

import pandas as pd

from ropml import __version__
from ropml.classifier.architecture import INCEPTION
from ropml.classifier.inputs import FUSED_MEASURES
from ropml.classifier.settings import SearchRange, TuneSettings
from ropml.cohort.regrades import count_regrades
from ropml.study.evaluation import BASELINE_SCOPE, BIRTH_SCOPE_PREFIX, REFERENCE_SCOPE
from ropml.views.blocks import Block, Details, Note, Section, TableBlock, TextFile
from ropml.views.formatting import (
    INITIAL_WEIGHTS_LABELS,
    INPUT_LABELS,
    format_count,
    format_network,
    format_setting,
    get_concept_label,
    join_phrases,
)
from ropml.views.report.inputs import ReportInputs
from ropml.views.report.references import Bibliography

ORIGIN_PHRASES = {
    "real": "retinal photographs",
    "synthetic": "synthetic retinal images",
    "semi-synthetic": "semi-synthetic retinal photographs",
}
ORIGIN_SENTENCES = {
    "synthetic": "The images and their infants were generated, and describe no real patient.",
    "semi-synthetic": "The photographs' vessels were edited, and the grades describe the edits.",
}
HYPERPARAMETER_LABELS = {
    "learning_rate": "learning rate",
    "head_penalty": "output layer's L2 penalty",
    "label_smoothing": "label smoothing",
}
AUGMENTATION_PHRASES = {
    2: "mirror image",
    3: "mirror image and 180° rotation",
    4: "two flips and 180° rotation",
}
OPTIMIZER_LABELS = {"adam": "Adam", "sgd": "stochastic gradient descent"}

Cite = Callable[[str], str]


def build_methods_section(inputs: ReportInputs) -> Section:
    paragraphs, references = write_methods(inputs)
    settings = pd.json_normalize(dict(inputs.params)).iloc[0].map(format_setting)
    table = settings.rename_axis("Setting").reset_index(name="Value")
    text = "\n\n".join([*paragraphs, "References", "\n".join(references)]) + "\n"
    blocks: list[Block] = [
        Note(
            "A draft, written from this study's settings. Add the setting, the dates, the cameras, "
            "the graders and the ethical approval, which ropml cannot know."
        ),
        *paragraphs,
        TextFile("methods.txt", "The text with its references.", text),
        Details("References", [Note(reference) for reference in references]),
        Details("The settings", [TableBlock("settings", "The study's settings.", table)]),
    ]
    return Section("methods", "Methods", blocks)


def write_methods(inputs: ReportInputs) -> tuple[list[str], list[str]]:
    """Return paragraphs on the data, the model and the analysis, and the references they cite."""
    bibliography = Bibliography()
    paragraphs = [
        " ".join(
            sentence
            for describe in parts
            for sentence in describe(inputs, bibliography.cite_reference)
        )
        for parts in (
            (_describe_data, _describe_protocol),
            (_describe_classifier, _describe_tuning, _describe_decisions),
            (_describe_evaluation, _describe_explanations),
        )
    ]
    return paragraphs, bibliography.list_references()


def _describe_data(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    cohort, usable, segment = inputs.cohort, inputs.usable, inputs.params["segment"]
    yield (
        f"The cohort comprised {len(cohort.grades)} {ORIGIN_PHRASES[cohort.origin]} of "
        f"{cohort.grades['patient'].nunique()} infants, in the classes "
        f"{join_phrases(cohort.classes)}."
    )
    if cohort.origin in ORIGIN_SENTENCES:
        yield ORIGIN_SENTENCES[cohort.origin]
    if agreement := cohort.agreement:
        yield (
            f"For {format_count(int(agreement['photographs'] or 0), 'photograph')}, there were "
            f"grades from two or more of {agreement['graders']} graders."
        )
    regrades = count_regrades(cohort, inputs.tables["predictions"]["id"])
    if regrades.total:
        yield (
            f"A review changed {format_count(regrades.total, 'grade')}: {regrades.test} among the "
            f"evaluated photographs, {regrades.test_after_model} of those after the model's "
            "results had been seen."
        )
    yield (
        "Vessel masks were supplied with the photographs."
        if cohort.masks
        else f"Vessels and the optic disc were segmented by U-Nets {cite('unet')} (weights "
        f"{format_setting(segment['weights'])})."
    )
    criteria = " and of the posterior pole's visibility" * segment["require_posterior_pole"]
    yield (
        f"Automatic checks{'' if cohort.masks else f' of image quality{criteria}'} excluded "
        f"{format_count(len(cohort.grades) - len(usable), 'photograph')}, leaving {len(usable)} of "
        f"{usable['patient'].nunique()} infants."
    )


def _describe_protocol(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    usable, is_test = inputs.usable, inputs.usable["split"] == "test"
    if inputs.is_cross_validated:
        yield (
            f"Performance was estimated by nested {inputs.fold_count}-fold cross-validation "
            f"{cite('nesting')}, with folds grouped by infant and stratified by class. For each "
            "outer fold, hyperparameters, calibration and thresholds came from the other folds "
            "alone, and the out-of-fold predictions were pooled. The final model was then trained "
            "on all infants."
        )
        return
    training_set, test_set = (
        f"{len(rows)} photographs of {rows['patient'].nunique()} infants"
        for rows in (usable[~is_test], usable[is_test])
    )
    method = (
        "as the grading sheet specified"
        if "split" in inputs.cohort.grades
        else "at random, stratified by class"
    )
    yield (
        f"Infants were divided, {method}, into a training set ({training_set}) and a test set "
        f"({test_set}), which had no part in tuning, training or calibration."
    )


def _describe_classifier(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    card, settings = inputs.card, inputs.classifier_settings
    citation = "".join(f" {cite(key)}" for key in (INCEPTION, "dinov2") if key in card.network)
    yield (
        f"The classifier was {format_network(card.network)}{citation}, initialised with "
        f"{INITIAL_WEIGHTS_LABELS[card.start.kind]}. Its input was {INPUT_LABELS[card.input]}, at "
        f"{card.input_size} × {card.input_size} pixels."
    )
    if card.input_spec.reads_measures:
        measures = [get_concept_label(name, lowercase=True) for name in FUSED_MEASURES]
        yield (
            "One backbone was applied to both images, and its pooled features were joined with the "
            f"logarithms of {join_phrases(measures)}."
        )
    is_ordinal = settings.ordinal and card.ordered
    regression = (
        f"{'adjacent-category ordinal' if is_ordinal else 'multinomial'} logistic regression"
    )
    if settings.fine_tune:
        if settings.fit_head_first:
            yield f"Its output layer was initialised by {regression}."
        layers = {None: "All layers", "auto": "The upper layers"}.get(
            settings.frozen_through, f"The layers above {settings.frozen_through}"
        )
        stopping = ", as chosen by early stopping" if settings.patience else ""
        yield (
            f"{layers} were trained with {OPTIMIZER_LABELS[settings.optimizer]} in batches of "
            f"{settings.batch_size}, for {format_count(inputs.recipe['epochs'], 'epoch')}"
            f"{stopping}."
        )
    else:
        yield f"The backbone was frozen, and the output layer was fitted by {regression}."
    has_votes = settings.soft_labels and bool(inputs.cohort.agreement)
    targets = " against the fractions of the graders' votes" * has_votes
    yield f"The loss was cross-entropy{targets}, weighted by the inverse of each class's frequency."
    if settings.views > 1:
        yield (
            f"Training used {settings.views} versions of each input: the original, and its "
            f"{AUGMENTATION_PHRASES.get(settings.views, 'flips and right-angle rotations')}."
        )
    if card.test_time_augmentations > 1:
        yield (
            f"Each prediction averaged the logits of {card.test_time_augmentations} versions of "
            "its input, including the mirror image."
        )


def _describe_tuning(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    tune, names = TuneSettings(**inputs.params["tune"]), inputs.hyperparameter_names
    dimensions = [
        f"the {HYPERPARAMETER_LABELS[name]} ({value.low:g} to {value.high:g})"
        for name, value in tune.space
        if name in names and isinstance(value, SearchRange)
    ]
    for noun, values in {"network": tune.networks, "input": tune.inputs}.items():
        if values and len(set(values)) > 1:
            dimensions.append(f"the {noun} ({', '.join(map(format_network, values))})")
    if dimensions and (trial_count := len(inputs.tables["trials"])) > 1:
        validation = "inner" if inputs.is_cross_validated else f"{inputs.fold_count}-fold"
        sampling = " by random sampling" * inputs.is_cross_validated
        yield (
            f"Optuna {cite('optuna')} searched {join_phrases(dimensions)}{sampling} in "
            f"{trial_count} trials, for the lowest loss in {validation} cross-validation by infant."
        )
    choices = [f"{HYPERPARAMETER_LABELS[name]} {inputs.recipe[name]:.3g}" for name in names]
    yield f"The final model's hyperparameters were: {', '.join(choices)}."
    if count := inputs.substituted_fold_count:
        yield (
            f"{count} of the {inputs.fold_count} outer folds selected another network or input "
            "than the final model. Their edits and concept scores come from their best model with "
            "the final network and input."
        )


def _describe_decisions(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    evaluate = inputs.params["evaluate"]
    yield (
        f"Probabilities were calibrated by temperature scaling {cite('calibration')} with a bias "
        "for each class, on out-of-fold predictions of the training data. On the same predictions, "
        f"each class's threshold maximised Youden's index {cite('youden')}."
    )
    if "referral" in inputs.tables:
        endpoints = [f"“{name}”" for name in inputs.tables["operating_points"]["label"].unique()]
        yield (
            f"Screening thresholds for {join_phrases(endpoints)} were chosen there for a "
            f"sensitivity of {100 * evaluate['sensitivity']:g}%. Class-conditional conformal "
            f"prediction with the infant as the unit {cite('conformal')}, at a stated coverage of "
            f"{100 * evaluate['coverage']:g}%, marked a photograph as uncertain if it left several "
            "classes possible."
        )


def _describe_evaluation(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    tables = inputs.tables
    metrics = ["accuracy", *["quadratic weighted kappa"] * inputs.card.ordered, "the Brier score"]
    yield (
        "We report the area under the ROC curve, sensitivity, specificity and predictive values of "
        f"each class against the rest, with {join_phrases(metrics)}. The 95% confidence intervals "
        f"extend Clopper and Pearson's {cite('intervals')} to photographs clustered within "
        "infants; they do not cover retraining."
    )
    scopes = tables["breakdown"]["scope"].unique().tolist()
    baselines = [f"a fine-tuned {REFERENCE_SCOPE}"] * (REFERENCE_SCOPE in scopes)
    baselines += [f"a {scope}" for scope in scopes if scope.startswith(BIRTH_SCOPE_PREFIX)]
    baselines += ["a random forest on vessel measures"] * (BASELINE_SCOPE in scopes)
    labels = [
        get_concept_label(name, lowercase=True) for name in tables["opinion_directions"]["feature"]
    ]
    measures = join_phrases(labels)
    if inputs.has_fold_specific_measures:
        measures = "vessel measures that were selected within each outer fold"
    baselines.append(f"a monotonic network {cite('monotonic')} on {measures}")
    yield f"The classifier was compared with {join_phrases(baselines)}."
    if inputs.has_partial_reference_validation:
        yield (
            f"The {REFERENCE_SCOPE} was tuned and calibrated, and its thresholds were chosen, on "
            "the fewest folds (at least two) that held "
            f"{inputs.params['tune']['reference_patients']} infants of each class."
        )
    if len(tables.get("non_inferiority", ())):
        yield (
            "It was tested for non-inferiority to the graders, each judged against the others' "
            f"consensus, with a margin of {inputs.params['evaluate']['kappa_margin']:g} in kappa."
        )


def _describe_explanations(inputs: ReportInputs, cite: Cite) -> Iterator[str]:
    tables = inputs.tables
    if edited_count := tables["intervention_photos"]["is_edited"].sum():
        yield (
            "To test what it relies on, the tortuosity and the width of the vessels were edited "
            f"separately in {format_count(edited_count, f'{inputs.evaluation_term} photograph')}, "
            "and the change in log-odds was measured against a sham edit."
        )
    orientation = ", on each input's original orientation"
    orientation *= inputs.card.test_time_augmentations > 1
    yield (
        f"Regression concept vectors {cite('concepts')} were fitted for "
        f"{format_count(tables['r2']['concept'].nunique(), 'concept')} at "
        f"{format_count(tables['r2']['layer'].nunique(), 'layer')}{orientation}, with p-values "
        f"corrected for multiple comparisons. The analysis used ropml {__version__}; TRIPOD+AI "
        f"{cite('tripod')} is the applicable reporting guideline."
    )
