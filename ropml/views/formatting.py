"""Numbers and names as text, for pages and the terminal."""

from collections.abc import Sequence
from pathlib import PurePath

import pandas as pd

from ropml.classifier.architecture import INCEPTION
from ropml.measures import STUDY_CATALOGUE

# The class name follows, and is empty for a metric of all classes.
METRIC_LABELS = {
    "auc": "AUC for ",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "kappa": "Quadratic kappa",
}
INITIAL_WEIGHTS_LABELS = {
    "imagenet": "ImageNet weights",
    "published": "its publisher's pretrained weights",
    "file": "a file of pretrained weights",
    "random": "seeded random weights",
}
INPUT_LABELS = {
    "vessels": "the vessel map",
    "colour": "the colour photograph",
    "fused": "the colour photograph, the vessel map and vessel measures",
}


def format_number(value: float | None, format_spec: str = "z.2f") -> str:
    """Format `value`, with a dash for None or NaN."""
    return "–" if pd.isna(value) else format(value, format_spec)


def format_p_value(value: float) -> str:
    """Format `value` to three decimals, with a dash for NaN."""
    return "<0.001" if value < 0.001 else format_number(value, ".3f")


def format_estimate(value: float, low: float, high: float, format_spec: str = "z.2f") -> str:
    """Format a point estimate and its confidence interval, either of which may be NaN."""
    if pd.isna(value):
        return "undefined"
    return f"{value:{format_spec}} ({format_interval(low, high, format_spec)})"


def format_interval(low: float, high: float, format_spec: str) -> str:
    return "no interval" if pd.isna(low) else f"{low:{format_spec}} to {high:{format_spec}}"


def describe_concept(name: str) -> str:
    """Return a vessel feature's label and name. Any other name is returned unchanged."""
    return f"{STUDY_CATALOGUE[name].label} ({name})" if name in STUDY_CATALOGUE else name


def get_concept_label(name: str, lowercase: bool = False) -> str:
    """Return a vessel feature's label. Any other name is returned unchanged."""
    if name not in STUDY_CATALOGUE:
        return name
    label = STUDY_CATALOGUE[name].label
    return label[0].lower() + label[1:] if lowercase else label


def format_setting(value: object) -> str:
    """Format a value of params.yaml. A path loses its directories, which may name a person."""
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting, value))
    if isinstance(value, str) and value.startswith(("/", "~", ".")):
        return PurePath(value).name
    return "null" if value is None else str(value)


def format_network(name: str) -> str:
    return "Inception-V1" if name == INCEPTION else format_setting(name)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which has a regular plural."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_name(name: str) -> str:
    """Return a snake_case `name` as a heading."""
    return capitalize_first(name.replace("_", " "))


def capitalize_first(text: str) -> str:
    """Capitalize the first letter and, unlike `str.capitalize`, keep the case of the others."""
    return text[:1].upper() + text[1:]


def join_phrases(phrases: Sequence[str]) -> str:
    *leading, last = phrases
    return f"{', '.join(leading)} and {last}" if leading else last
