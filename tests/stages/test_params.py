import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import Field
from ruamel.yaml import YAML

from ropml.classifier.settings import ClassifierSettings, get_reference
from ropml.settings import Settings
from ropml.stages.params import PROFILES, SECTIONS, render_params_yaml, render_sections_yaml
from ropml.study.settings import read_section


class InnerSettings(Settings):
    rate: float = Field(3e-7, description="A rate.")


class ToySettings(Settings):
    column: str | None = Field(None, description="A column")
    names: tuple[str, ...] = Field((), description="Some names")
    inner: InnerSettings = Field(InnerSettings(), description="A nested section")
    weights: dict[str, int] = Field({}, description="A mapping")


def test_render_sections_yaml_comments_every_setting():
    settings = ToySettings(names=("a", "b"), weights={"z": 1, "a": 2})
    sections = {"first": settings, "second": InnerSettings()}
    assert render_sections_yaml("pipeline: toy", sections) == (
        "pipeline: toy\n"
        "\n"
        "first:\n"
        "  # A column\n"
        "  column: null\n"
        "  # Some names\n"
        "  names: [a, b]\n"
        "  # A nested section\n"
        "  inner:\n"
        "    # A rate\n"
        "    rate: 3e-07\n"
        "  # A mapping\n"
        "  weights: {z: 1, a: 2}\n"
        "\n"
        "second:\n"
        "  # A rate\n"
        "  rate: 3e-07\n"
    )


@given(st.lists(st.text(), min_size=1))
@example(["007", "1e-4", "null", "true", "2031-04-17", "a: b", "#1", "a, b", "<<", "=", "~"])
@example(["two\nlines", " 等级 ", "'\"", "?plus", ":a", "\x85", "- a", "a:", "x" * 500])
def test_render_sections_yaml_preserves_any_text(names):
    for column in names:
        settings = ToySettings(column=column, names=names, weights=dict.fromkeys(names, 1))
        text = render_sections_yaml("# Heading", {"toy": settings})
        assert ToySettings(**YAML(typ="safe", pure=True).load(text)["toy"]) == settings


@pytest.mark.parametrize("profile", PROFILES)
def test_render_params_yaml_round_trips_each_profile(profile, tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(
        render_params_yaml(profile, synthetic=True, weights="no: #1, [x]"), encoding="utf-8"
    )
    sections = {name: read_section(name, settings, path) for name, settings in SECTIONS.items()}
    assert sections["classifier"].weights == "no: #1, [x]"
    assert sections["classifier"].test_time_augmentations >= 2  # for mirror invariance
    reference = get_reference(sections["classifier"], sections["tune"])
    if profile == "standard":
        assert reference == ClassifierSettings(
            weights="no: #1, [x]", test_time_augmentations=2, precision="fastest", max_cache_gb=8
        )
    else:  # these profiles train Inception-V1 on vessel maps themselves
        assert reference is None
    if profile == "paper":
        classifier = sections["classifier"]
        assert (classifier.frozen_through, classifier.optimizer, classifier.epochs) == (
            None,
            "sgd",
            100,
        )
        assert classifier.views == 8
        assert (sections["tune"].space.learning_rate, sections["cohort"].folds) == (1e-4, 5)


def test_new_defaults_apply_to_new_studies_only(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("concepts: {count: 6}")
    stored_names = read_section("concepts", SECTIONS["concepts"], path).names
    assert len(stored_names) == 6
    path.write_text(render_params_yaml("standard", synthetic=False), encoding="utf-8")
    names = read_section("concepts", SECTIONS["concepts"], path).names
    assert names == ("major_tortuosity", "major_width", *stored_names)


@pytest.mark.parametrize(
    ("profile", "photo_count", "expected"),
    [("standard", 1999, (8, 8)), ("standard", 2000, (4, 4)), ("paper", 2000, (8, 2))],
)
def test_only_a_large_standard_study_has_four_augmentations(profile, photo_count, expected):
    text = render_params_yaml(profile, synthetic=False, photo_count=photo_count)
    classifier = YAML(typ="safe").load(text)["classifier"]
    assert (classifier["views"], classifier["test_time_augmentations"]) == expected
