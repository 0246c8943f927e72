"""The photographs under review, from a study or from a directory of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from ropml.api.prediction_table import is_result_column, read_predictions
from ropml.checks.cautions import SYNTHETIC_NOTICES
from ropml.classifier.evaluation import PLUS_SEVERITY_SCALE, compute_severity
from ropml.cohort import read_imported
from ropml.cohort.regrades import restore_sheet_labels
from ropml.files import read_csv
from ropml.inference.vessel_maps import DISC_COLUMNS
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.study import paths
from ropml.study.protocol import is_cross_validated
from ropml.study.staleness import find_stale_reason

SHEET_PREFIX = "sheet:"  # of kept columns, whose names may equal those of results
COHORT_COLUMNS = ["patient", "eye", "visit"]
OPINION_COLUMNS = ["rule", "similar", "opponent"]
DECISION_COLUMNS = ["outcome", "possible_classes"]
# These columns of predictions.csv are not shown: they locate files, or repeat other columns.
OMITTED_PREDICTION_COLUMNS = r"^(image|id|path|trained_on|sheet|not_encoded|flagged_.*)$"
UNVERIFIED_NOTICE = (
    "An earlier ropml recorded some of these photographs by name alone, so a file that was "
    "replaced since is not detected. `ropml predict` records them again."
)
STUDY_SOURCE, PREDICTED_SOURCE, ADDED_SOURCE = "study", "predictions", "added"


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Tables with a row per photograph and a common index of keys, which are sorted.

    A key is the image id where that is known and unique, and otherwise a hash of the file name.

    Attributes:
        directory: The study, or the directory of predictions.
        classes: The grades that a reviewer can give.
        details: Columns that do not depend on any model: `name`, `source`, the sheet's `grade`...
        results: Columns that do. A blind catalogue has none.
        locations: For a photograph outside the study's cohort: `path`, and its `id` if known.
        notices: Caveats about the results, as sentences.
    """

    directory: Path
    classes: Sequence[str]
    details: pd.DataFrame
    results: pd.DataFrame
    locations: pd.DataFrame = field(default_factory=pd.DataFrame)
    notices: Sequence[str] = ()

    def remove_results(self) -> Self:
        """Return the blind catalogue."""
        return replace(self, results=self.results[[]], notices=())

    def add_photos(self, other: Self) -> Self:
        """Return a catalogue with the photographs of both. For a common key, this one's is used."""
        new_keys = other.details.index.difference(self.details.index)
        details, results, locations = (
            pd.concat([getattr(self, name), getattr(other, name).loc[new_keys]]).sort_index()
            for name in ("details", "results", "locations")
        )
        notices = list(dict.fromkeys([*self.notices, *other.notices]))
        return replace(self, details=details, results=results, locations=locations, notices=notices)


def read_study_catalogue(study: Path, with_results: bool = True) -> Catalogue:
    """Read a study's imported cohort, and whichever of its results exist."""
    cohort = read_imported(study / paths.SOURCE)
    sheet = restore_sheet_labels(cohort).set_index("id").sort_index()
    details = _read_identifiers(study, sheet["patient"]).assign(source=STUDY_SOURCE)
    details = details.join(sheet.rename(columns=_name_sheet_column))
    predictions_path = study / paths.EVALUATION / "predictions.parquet"
    if not (with_results and predictions_path.exists()):
        notices = ["The study has no results. After `ropml run`, start `ropml review` again."]
        return Catalogue(study, cohort.classes, details, details[[]], notices=notices)

    labels = cohort.grades.set_index("id")["label"].reindex(details.index)
    results = _read_study_results(study, labels, cohort.classes, cohort.ordered)
    if (is_regraded := labels != details["grade"]).any():
        results["imported_grade"] = labels.where(is_regraded)
    notices = [SYNTHETIC_NOTICES[cohort.origin]] if cohort.origin in SYNTHETIC_NOTICES else []
    if reason := find_stale_reason(study):
        notices.append(f"The results are out of date: {reason}. `ropml run` updates them.")
    return Catalogue(study, cohort.classes, details, results, notices=notices)


def read_prediction_catalogue(directory: Path, source: str = PREDICTED_SOURCE) -> Catalogue:
    """Read the output of `ropml predict`. `source` becomes the column of that name."""
    table = read_predictions(directory)
    has_unique_id = (table["id"] != "") & ~table["id"].duplicated()
    table.index = pd.Index(
        [
            image_id if is_unique else compute_fingerprint(name, image_id)
            for name, image_id, is_unique in zip(
                table["image"], table["id"], has_unique_id, strict=True
            )
        ],
        dtype=str,
    )
    table = table.sort_index()
    # Any other column may come from the model, so only these are shown to a blind reviewer.
    visit_columns = [*COHORT_COLUMNS, "date", "postmenstrual_age"]
    details = table[visit_columns].assign(
        name=table["image"], source=source, grade="", date=table["date"].dt.strftime("%Y-%m-%d")
    )
    is_unused = details[visit_columns[1:]].astype(str).fillna("").eq("").all()
    details = details.drop(columns=is_unused.index[is_unused])
    results = table.drop(columns=[*visit_columns, *table.filter(regex=OMITTED_PREDICTION_COLUMNS)])
    results = results.rename(
        columns={name: SHEET_PREFIX + name for name in results if not is_result_column(name)}
    )
    _add_disagreement(results)
    classes = [name[2:] for name in table if name[:2] == "p_" and f"flagged_{name[2:]}" in table]
    origins = set(table["trained_on"])
    notices = [text for origin, text in SYNTHETIC_NOTICES.items() if origin in origins]
    if ((table["id"] == "") & (table["predicted"] != "")).any():
        notices.append(UNVERIFIED_NOTICE)
    return Catalogue(
        directory,
        classes or list(PLUS_SEVERITY_SCALE),
        details,
        results,
        table[["path", "id"]],
        notices,
    )


def _name_sheet_column(name: str) -> str:
    default_name = name if name in COHORT_COLUMNS else SHEET_PREFIX + name
    return {"label": "grade", "patient": "pseudonym"}.get(name, default_name)


def _read_identifiers(study: Path, pseudonyms: pd.Series) -> pd.DataFrame:
    """Return the user's `name` and `patient` by image id. A clone has only ids and pseudonyms."""
    identifiers = pd.DataFrame({"name": pseudonyms.index, "patient": pseudonyms})
    if (originals_path := study / paths.PRIVATE / "originals.csv").exists():
        used_rows = read_csv(originals_path).query("status == 'used'").drop_duplicates("id")
        originals = used_rows.set_index("id").rename(columns={"image": "name"})
        identifiers.update(originals[["name", "patient"]].replace("", None))
    return identifiers


def _read_study_results(
    study: Path, labels: pd.Series, classes: Sequence[str], ordered: bool
) -> pd.DataFrame:
    """Join the results on the index of `labels`. No prediction is from a training photograph."""

    def read_table(path: Path) -> pd.DataFrame:
        if not (study / path).exists():  # an earlier study, or an unfinished run
            return labels.to_frame()[[]]
        table = pd.read_parquet(study / path).drop_duplicates("id").set_index("id")
        return table.astype(dict.fromkeys(table.select_dtypes("category").columns, "str"))

    probability_columns = [f"p_{name}" for name in classes]
    evaluated = read_table(paths.EVALUATION / "predictions.parquet")
    label_errors = read_table(paths.EVALUATION / "label_errors.parquet")
    predictions = evaluated.filter(
        ["predicted", *probability_columns, "severity", *DECISION_COLUMNS]
    )
    if set(probability_columns) <= set(label_errors):
        # Under holdout, a training photograph's prediction is from the search's cross-validation.
        others = label_errors.loc[label_errors.index.difference(evaluated.index)]
        others = others[["predicted", *probability_columns]]
        if ordered:
            others["severity"] = compute_severity(others[probability_columns].to_numpy(), classes)
        predictions = pd.concat([predictions, others])
    splits = read_table(paths.COHORT).filter(["split", "fold"])
    if "split" in splits and is_cross_validated(splits):
        splits = splits[["fold"]].rename(columns={"fold": "outer_fold"})
    results = labels.to_frame()[[]].join(
        [
            predictions,
            splits,
            label_errors.filter(["is_likely_error", "score", "suggested"]).rename(
                columns={"score": "label_error_score"}
            ),
            read_table(paths.OPINION / "opinions.parquet")
            .filter(["predicted", *OPINION_COLUMNS])
            .rename(columns={"predicted": "second_opinion"}),
            read_table(paths.CHECKS / "ungradable.parquet").filter(["problem"]),
            read_table(paths.SEGMENTATION).filter(["quality_score", "is_mirrored", *DISC_COLUMNS]),
            read_table(paths.FEATURES).drop(columns="problem", errors="ignore"),
        ]
    )
    results = results.reindex(labels.index).copy()
    has_prediction = results["predicted"].notna()
    is_test = results.get("split", pd.Series("", labels.index)) == "test"
    results["prediction_source"] = is_test.map({True: "test set", False: "out of fold"}).where(
        has_prediction
    )
    results["is_error"] = (results["predicted"] != labels).astype("boolean").where(has_prediction)
    _add_disagreement(results)
    return results


def _add_disagreement(results: pd.DataFrame) -> None:
    if "second_opinion" in results:
        grades = results[["predicted", "second_opinion"]].fillna("")
        differs = (grades["predicted"] != grades["second_opinion"]).astype("boolean")
        results["has_disagreement"] = differs.where((grades != "").all(axis=1))
