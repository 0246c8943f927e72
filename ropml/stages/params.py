"""A study's params.yaml: its sections, their profiles, and rendering with comments."""

from io import StringIO
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, CommentedMap, RoundTripRepresenter, SafeRepresenter, ScalarNode

from ropml.classifier.settings import ClassifierSettings, SearchRange, TuneSettings
from ropml.cohort import SplitSettings
from ropml.measures import DEFAULT_CONCEPTS, MAJOR_CONCEPTS
from ropml.segmentation.bundled_weights import LATEST_NAME
from ropml.settings import Settings
from ropml.stages.attribute import AttributeSettings
from ropml.stages.opinion import OpinionSettings
from ropml.stages.rank import RankSettings
from ropml.stages.segment import SegmentSettings
from ropml.stages.validate import ValidateSettings
from ropml.study.concepts import ConceptSettings
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.synthetic import SyntheticSettings

SECTIONS: dict[str, type[Settings]] = {
    "draw": SyntheticSettings,
    "cohort": SplitSettings,
    "segment": SegmentSettings,
    "validate": ValidateSettings,
    "rank": RankSettings,
    "concepts": ConceptSettings,
    "opinion": OpinionSettings,
    "classifier": ClassifierSettings,
    "tune": TuneSettings,
    "evaluate": ClassifierEvaluateSettings,
    "attribute": AttributeSettings,
}
# A setting that a stored params.yaml omits must keep its meaning, so a new default is written into
# new studies' files, and not into the settings class.
NEW_STUDY_SETTINGS: dict[str, dict[str, Any]] = {
    "segment": {"weights": LATEST_NAME, "require_posterior_pole": True, "mirror_equivariant": True},
    "classifier": {
        "test_time_augmentations": 2,  # a mirrored eye then gets the same score
        "precision": "fastest",
        "max_cache_gb": 8,
    },
    "tune": {"reference": True, "reference_learning_rates": 3, "reference_patients": 50},
    "concepts": {"names": (*MAJOR_CONCEPTS, *DEFAULT_CONCEPTS)},
}
# Each profile lists what differs from the sections' defaults.
PROFILES: dict[str, dict[str, dict[str, Any]]] = {
    "quick": {
        "cohort": {"folds": 3},
        "classifier": {"views": 2, "epochs": 2, "patience": 2},
        "attribute": {"edited_photographs": 18, "detailed_photographs": 4},
        "tune": {"trials": 8, "space": {"learning_rate": {"low": 3e-7, "high": 3e-5, "log": True}}},
    },
    # Chosen with benchmarks/recipes.py.
    "standard": {
        "classifier": {
            "input": "fused",
            "fine_tune": False,
            "test_time_augmentations": 8,
            "ordinal": True,
            "soft_labels": True,
        }
    },
    "paper": {
        "classifier": {
            "frozen_through": None,
            "fit_head_first": False,
            "optimizer": "sgd",
            "epochs": 100,
            "patience": None,
        },
        "tune": {
            "trials": 1,
            "space": {"learning_rate": 1e-4, "head_penalty": 1, "label_smoothing": 0},
        },
    },
}
# From this many photographs, `standard` halves the augmentations, also of its reference.
LARGE_COHORT_SIZE = 2000
LARGE_COHORT_SETTINGS = {"views": 4, "test_time_augmentations": 4}
# Correlations below 1 make some cases hard, and make tortuosity and dilation distinguishable.
DEMO_SETTINGS = {
    "infants": 102,
    "tortuosity": {"correlation": 0.97},
    "dilation": {"correlation": 0.97},
}
MAX_FLOW_MAPPING_LENGTH = 400  # characters; a longer mapping gets a line for each key


def render_params_yaml(
    profile: str,
    synthetic: bool,
    weights: str = "auto",
    cross_validated_count: int | None = None,
    photo_count: int = 0,
) -> str:
    """Return params.yaml with every setting explicit, so that `dvc exp run -S` can change any.

    `cross_validated_count` is the number of patients to cross-validate, or None for holdout.
    `photo_count` is the size of an imported cohort.
    """
    overrides = {
        name: NEW_STUDY_SETTINGS.get(name, {}) | PROFILES[profile].get(name, {})
        for name in SECTIONS
    }
    overrides["classifier"]["weights"] = overrides["tune"]["inception_weights"] = weights
    if profile == "standard" and photo_count >= LARGE_COHORT_SIZE:
        overrides["classifier"] |= LARGE_COHORT_SETTINGS
    if synthetic:
        overrides["draw"] = dict(DEMO_SETTINGS)
        overrides["cohort"]["test_share"] = 0.3  # ten infants of each class
    if cross_validated_count is not None:
        overrides["evaluate"]["protocol"] = "cross_validation"
        edited_count = AttributeSettings(**overrides["attribute"]).edited_photographs
        overrides["attribute"]["edited_photographs"] = max(edited_count, cross_validated_count)
    section_names = [name for name in SECTIONS if name != "draw" or synthetic]
    sections = {name: SECTIONS[name](**overrides[name]) for name in section_names}
    return render_sections_yaml(f"# Settings, from the {profile} profile.", sections)


def render_sections_yaml(heading: str, sections: dict[str, Settings]) -> str:
    """Return the line `heading`, then `sections` with each setting's description as a comment."""
    document = CommentedMap()
    for name, settings in sections.items():
        document[name] = _build_commented_map(settings, indent=2)
        document.yaml_set_comment_before_after_key(name, before="\n")
    yaml, text = YAML(), StringIO()
    yaml.default_flow_style, yaml.width = True, 10_000
    yaml.Representer = _Representer
    document.fa.set_block_style()
    yaml.dump(document, text)
    return f"{heading}\n{text.getvalue()}"


def _build_commented_map(settings: BaseModel, indent: int) -> CommentedMap:
    mapping = CommentedMap(settings.model_dump(mode="json"))
    mapping.fa.set_block_style()
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        mapping.yaml_set_comment_before_after_key(name, str(field.description).rstrip("."), indent)
        if isinstance(value, BaseModel) and not isinstance(value, SearchRange):
            mapping[name] = _build_commented_map(value, indent + 2)
        elif isinstance(value, dict) and len(str(mapping[name])) > MAX_FLOW_MAPPING_LENGTH:
            mapping[name] = CommentedMap(mapping[name])
            mapping[name].fa.set_block_style()
    return mapping


class _Representer(RoundTripRepresenter):
    """A subclass, because ruamel registers representers per class and DVC uses its own."""

    def represent_text(self, text: str) -> ScalarNode:
        """Quote what ruamel would misread: `?plus` or `:a` in a list, and control characters."""
        needs_quotes = text.startswith(("?", ":")) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(type(None), SafeRepresenter.represent_none)  # `null`, not blank
