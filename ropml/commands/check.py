"""`ropml check`: audit a cohort and preview its split, without training."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ropml.commands.cohort_options import add_source_options
from ropml.commands.outputs.publishing import check_output_file, publish_file
from ropml.commands.paths import NEW_FILE
from ropml.commands.projects.study import PROTOCOL_OPTION
from ropml.errors import InputError

if TYPE_CHECKING:
    from ropml.cohort import CohortAudit, CohortSource
    from ropml.cohort.splits import EvaluationProtocol

MAX_EXAMPLES = 10
TABLE_SIGNATURE = rb"image,patient,label,status,[\w,]*,split,fold\r?\n"


@click.command("check")
@add_source_options
@PROTOCOL_OPTION
@click.option(
    "--test-share",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The fraction of each class's patients in a holdout test set.  [default: 0.2]",
)
@click.option("--folds", type=click.IntRange(2, 100), help="Cross-validation folds.  [default: 5]")
@click.option("--seed", type=click.IntRange(0), help="The random seed of the split.  [default: 0]")
@click.option(
    "--out",
    "output_path",
    type=NEW_FILE,
    help="CSV file to write, with a row per image.",
)
def command(
    source: "CohortSource | None",
    protocol: "EvaluationProtocol | None",
    output_path: Path | None,
    **split_options: float | None,
) -> None:
    """Audit every row and file of a cohort, and show how it would be split."""
    if source is None:
        raise click.UsageError("--images is required: the directory of photographs.")
    if split_options["test_share"]:
        if protocol == "cross_validation":
            raise click.UsageError("--test-share needs --protocol holdout, which has a test set.")
        protocol = "holdout"
    if output_path and (
        output_path.suffix.lower() != ".csv"
        or (source.labels and output_path.exists() and output_path.samefile(source.labels))
    ):
        raise InputError(f"--out {output_path} must be a .csv file other than the grading sheet.")
    if output_path:
        check_output_file(output_path, "--out", TABLE_SIGNATURE, is_private=True)

    from ropml.cohort import SplitSettings, audit_cohort, count_splits
    from ropml.cohort.splits import assign_splits, require_every_class, select_default_protocol
    from ropml.files import write_csv

    settings = SplitSettings.model_validate(
        {name: value for name, value in split_options.items() if value is not None}
    )
    audit = audit_cohort(source)
    protocol = protocol or select_default_protocol(audit.grades, settings)
    table = assign_splits(audit.grades, settings, protocol=protocol)
    if output_path:
        assignments = table[["id", "split", "fold"]].astype(str).assign(status="used")
        with publish_file(output_path, is_private=True) as temporary_path:
            write_csv(
                audit.files.merge(assignments, how="left", on=["id", "status"]), temporary_path
            )
    counts = count_splits(table, audit.classes)
    if protocol == "cross_validation":
        split_lines = [f"Cross-validation: each of {settings.folds} folds is evaluated in turn"]
        split_lines += counts["all"].to_string().split("\n")
    else:
        split_lines = counts.to_string().split("\n")
    for line in [*_format_audit(audit), "", *split_lines]:
        # Names come from the user's files, so escape terminal control characters.
        click.echo(
            "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line.rstrip())
        )
    require_every_class(table, audit.classes, settings, protocol)


def _format_audit(audit: "CohortAudit") -> list[str]:
    source_text = f" from {audit.rows} rows" if audit.rows else ""
    lines = [
        f"Used: {len(audit.grades)} photographs of {audit.grades.patient.nunique()} infants"
        f"{source_text}"
    ]
    for reason, files in audit.files[audit.files.status != "used"].groupby("status"):
        lines.append(f"Left out, {reason}: {len(files)}")
        for file in files.head(MAX_EXAMPLES).itertuples():
            row_text = file.rows and f"(row {file.rows.replace(' ', ', ')})"
            lines.append("  " + " ".join(filter(None, (file.image, row_text, file.detail))))
        if len(files) > MAX_EXAMPLES:
            lines.append(f"  and {len(files) - MAX_EXAMPLES} more, which --out lists")
    if text_count := len(audit.ids_with_text):
        lines.append(f"Burned-in text over the retina, which an import removes: {text_count}")
    if groups := audit.near_duplicates:
        lines.append(f"Near-duplicates, whose infants count as one: {len(groups)} group(s)")
        lines += ["  " + " = ".join(group[:MAX_EXAMPLES]) for group in groups[:MAX_EXAMPLES]]
    if audit.semi_synthetic:
        lines.append("The cohort is semi-synthetic: `ropml synthesize` edited its photographs.")
    if audit.ordered:
        lines.append("Classes: " + " < ".join(audit.classes))
    else:
        lines.append(f"Classes: {', '.join(audit.classes)} (unordered; --classes orders them)")
    if agreement := audit.agreement:
        kappa = "undefined" if agreement["kappa"] is None else f"{agreement['kappa']:.2f}"
        lines.append(
            f"Agreement of {agreement['graders']} graders on {agreement['photographs']} "
            f"photographs: {agreement['pairwise']:.0%} of pairs, Fleiss' kappa {kappa}"
        )
    return lines
