"""The stage graph, from which every dvc.yaml is generated."""

from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ropml.errors import InputError
from ropml.runtime.fingerprints import PACKAGE_DIRECTORY
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.study import paths
from ropml.study.paths import PARAMS
from ropml.study.settings import read_params, read_yaml

STUDY = "study"
STAGE_COMMAND = "python -m ropml.stages"


@dataclass(frozen=True)
class Stage:
    """A DVC stage. `params` are dotted keys of params.yaml; paths are relative to the study."""

    description: str
    params: tuple[str, ...]
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]
    always_changed: bool = False


MEASUREMENT_PATHS = (paths.MAPS, paths.SEGMENTATION, paths.FEATURES, paths.USABLE)
CLASSIFIER_PATHS = (paths.CLASSIFIER, paths.MODEL_CARD, paths.EVALUATED_MODELS)
STAGES = {
    "draw": Stage("Drawing the synthetic cohort", ("draw",), (), (paths.SOURCE,)),
    "start": Stage(
        "Choosing the starting weights",
        ("classifier", "tune"),
        (paths.SOURCE / "cohort.json", paths.WEIGHTS),
        (paths.INITIAL_WEIGHTS,),
    ),
    "cohort": Stage(
        "Splitting the cohort by patient",
        ("cohort", "evaluate"),  # DVC would reject `evaluate.protocol`, which earlier studies lack
        (paths.SOURCE,),
        (paths.COHORT,),
    ),
    "segment": Stage(
        "Finding the vessels",
        ("segment",),
        (paths.SOURCE, paths.WEIGHTS),
        (paths.MAPS, paths.SEGMENTATION, paths.SEGMENTER),
    ),
    "measure": Stage(
        "Measuring the vessels",
        (),
        (paths.SOURCE, paths.MAPS, paths.SEGMENTATION),
        (paths.FEATURES,),
    ),
    "validate": Stage(
        "Checking the data",
        ("validate", "concepts"),
        (paths.SOURCE / "cohort.json", paths.COHORT, paths.SEGMENTATION, paths.FEATURES),
        (paths.USABLE, paths.CHECKS),
    ),
    "screen": Stage(
        "Fitting the out-of-distribution check",
        (),
        (paths.SOURCE, paths.COHORT, paths.SEGMENTATION, paths.FEATURES, paths.USABLE),
        (paths.DISTRIBUTION, paths.SCREENING),
    ),
    "rank": Stage(
        "Ranking the features",
        ("rank", "concepts"),
        (paths.USABLE, paths.FEATURES),
        (paths.RANKING,),
    ),
    "opinion": Stage(
        "Training the monotonic network",
        ("concepts", "opinion"),
        (paths.USABLE, paths.FEATURES, paths.RANKING),
        (paths.OPINION_MODEL, paths.OPINION),
    ),
    "tune": Stage(
        "Tuning by cross-validation",
        ("classifier", "tune"),
        (paths.SOURCE, *MEASUREMENT_PATHS, paths.INITIAL_WEIGHTS),
        (paths.TUNING,),
    ),
    "train": Stage(
        "Training the classifier",
        ("classifier", "tune"),
        (paths.SOURCE, *MEASUREMENT_PATHS, paths.INITIAL_WEIGHTS, paths.SEGMENTER, paths.TUNING),
        CLASSIFIER_PATHS,
    ),
    "evaluate": Stage(
        "Evaluating the classifier",
        ("evaluate",),
        (paths.SOURCE, *MEASUREMENT_PATHS, paths.TUNING, *CLASSIFIER_PATHS),
        (paths.EVALUATION, paths.DECISION_RULES),
    ),
    "attribute": Stage(
        "Attributing decisions to concepts",
        ("concepts", "attribute"),
        (
            paths.SOURCE,
            *MEASUREMENT_PATHS,
            paths.RANKING,
            *CLASSIFIER_PATHS,
            paths.EVALUATION,
        ),
        (paths.ATTRIBUTION, paths.CONCEPTS),
    ),
    "intervene": Stage(
        "Editing photographs",
        ("attribute",),  # DVC would reject a new section, which earlier studies lack
        (paths.SOURCE, *MEASUREMENT_PATHS, paths.SEGMENTER, *CLASSIFIER_PATHS),
        (paths.INTERVENTION,),
    ),
    "report": Stage(
        "Writing the report",
        # The methods paragraph states these settings.
        (
            "cohort",
            "segment",
            "rank",
            "concepts",
            "opinion",
            "classifier",
            "tune",
            "evaluate",
            "attribute",
        ),
        (
            paths.SOURCE,
            paths.COHORT,
            *MEASUREMENT_PATHS,
            *paths.MODEL,
            paths.EVALUATED_MODELS,
            *paths.RESULTS,
        ),
        (paths.REPORT,),
    ),
    # DVC never restores a stage without outputs from its cache, so every study gets logged.
    "track": Stage(
        "Logging to MLflow", (), (paths.USABLE, *paths.MODEL, *paths.RESULTS, paths.REPORT), ()
    ),
}
# Images, because DVC's page for data plots would load its scripts from another host.
PLOTS = [paths.REPORT / "figures" / f"{name}.png" for name in ("roc", "r2", "effect", "br")]


def render_dvc_yaml(synthetic: bool, in_checkout: bool) -> str:
    stages = {name: stage for name, stage in STAGES.items() if synthetic or name != "draw"}
    metric_directories = (
        paths.TUNING,
        paths.EVALUATION,
        paths.ATTRIBUTION,
        paths.INTERVENTION,
        paths.OPINION,
    )
    metrics = [directory / "metrics.json" for directory in metric_directories]
    return render_pipeline_yaml(
        stages, "", Path() if in_checkout else None, metrics=metrics, plots=PLOTS
    )


def render_pipeline_yaml(
    stages: dict[str, Stage], prefix: str, checkout: Path | None, **top_level_paths: list[Path]
) -> str:
    """Return the text of a dvc.yaml.

    Args:
        stages: The stages by name, in execution order.
        prefix: Empty, or the stages' subpackage of `ropml.stages` with a trailing dot.
        checkout: The relative path to the root of ropml's repository, to make stages depend on
            their source files. With None, they depend on ropml.version.
        **top_level_paths: Further keys of dvc.yaml, such as `metrics` and `plots`.
    """
    entries, last_name = {}, list(stages)[-1]
    for name, stage in stages.items():
        code_paths = [paths.VERSION]
        if checkout:
            source_paths = (
                path.relative_to(PACKAGE_DIRECTORY.parent)
                for path in find_source_dependencies(f"ropml.stages.{prefix}{name}")
            )
            code_paths = [checkout / file for file in (Path("constraints.txt"), *source_paths)]
        entry: dict[str, Any] = {
            "cmd": f"{STAGE_COMMAND} {prefix}{name}",
            # The last stage logs every setting to MLflow, so a change to any makes a new run.
            "params": [{"params.yaml": None}] if name == last_name else list(stage.params),
            "deps": [path.as_posix() for path in (*stage.inputs, *code_paths)],
            "outs": [path.as_posix() for path in stage.outputs],
            "always_changed": stage.always_changed,
        }
        entries[name] = {key: value for key, value in entry.items() if value}
    top_level_entries = {
        name: [path.as_posix() for path in values] for name, values in top_level_paths.items()
    }
    text = dump_pipeline({"stages": entries, **top_level_entries})
    graph_path = f"ropml/stages/{prefix.replace('.', '/')}graph.py"
    generator = f"`make pipeline`, from {graph_path}" if checkout else "`ropml run`"
    return f"# Written by {generator}. Settings are in params.yaml.\n{text}"


def dump_pipeline(content: dict[str, Any]) -> str:
    text, yaml = StringIO(), YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.dump(content, text)
    return text.getvalue()


def load_stages(pipeline_name: str) -> dict[str, Stage]:
    if pipeline_name == STUDY:
        return STAGES
    return import_module(f"ropml.stages.{pipeline_name}.graph").STAGES


def check_section_names(pipeline_name: str) -> None:
    """Raise `InputError` for a section of params.yaml that no stage reads, as if misspelt."""
    stages = load_stages(pipeline_name).values()
    section_names = sorted({key.partition(".")[0] for stage in stages for key in stage.params})
    unknown_names = [str(n) for n in read_params() if n not in ("pipeline", *section_names)]
    for name in unknown_names:
        if name not in _list_user_sections():
            matches = get_close_matches(name.lower(), section_names, n=1)
            hint = f"Did you mean {matches[0]!r}? " if matches else ""
            raise InputError(
                f"{PARAMS}: unknown section {name!r}. {hint}"
                f"The sections are {', '.join(section_names)}."
            )


def _list_user_sections() -> set[str]:
    """Return the sections that dvc.yaml lists as `params`, which include user-added stages'."""
    stages = read_yaml(Path("dvc.yaml")).get("stages", {}) if Path("dvc.yaml").exists() else {}
    keys = [key for stage in stages.values() for key in stage.get("params", [])]
    return {key.partition(".")[0] for key in keys if isinstance(key, str)}
