"""`ropml gate`: a regression test of a study against its accepted baseline."""

from contextlib import chdir, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ropml.commands.outputs.publishing import check_output_file, check_replaceable, publish_file
from ropml.commands.paths import NEW_FILE
from ropml.errors import CheckFailed, InputError

if TYPE_CHECKING:
    import pandas as pd

    from ropml.checks.gate import GateBaseline
    from ropml.cohort.splits import EvaluationProtocol

# Also matches a baseline with merge conflicts, which --accept may replace.
BASELINE_SIGNATURE = rb'.*"format":.*"pretrained":.*"scores":'
REPORT_SIGNATURES = {"--markdown": rb"\*\*The gate ", "--junit": rb'<testsuite name="ropml gate"'}


@click.command()
@click.option("--baseline", type=NEW_FILE, help="[default: baseline.json in the study]")
@click.option("--accept", is_flag=True, help="Make this study the baseline.")
@click.option(
    "--widen",
    is_flag=True,
    help="With --accept: widen the baseline's tolerances to include this study's scores.",
)
@click.option(
    "--tolerance",
    type=(str, click.FloatRange(0)),
    multiple=True,
    metavar="PATTERN SIZE",
    help="The allowed change in matching scores, as in --tolerance 'br/*' 5. Repeatable.",
)
@click.option("--markdown", type=NEW_FILE, help="Also write the results as Markdown.")
@click.option("--junit", type=NEW_FILE, help="Also write the results as JUnit XML.")
def command(
    baseline: Path | None,
    accept: bool,
    widen: bool,
    tolerance: tuple[tuple[str, float], ...],
    markdown: Path | None,
    junit: Path | None,
) -> None:
    """Compare metrics and explanations with an accepted baseline; exit 1 if a check fails."""
    from ropml.checks.gate import compare_to_baseline
    from ropml.checks.gate_scores import collect_gate_scores
    from ropml.classifier.saved import read_model_card
    from ropml.commands.studies import check_study_is_current, find_study
    from ropml.study import paths
    from ropml.study.protocol import read_protocol
    from ropml.study.results import read_results
    from ropml.views.gate import format_junit, format_markdown, format_text

    if (widen and not accept) or (accept and (tolerance or markdown or junit)):
        raise InputError(
            "--widen requires --accept, which excludes --tolerance, --markdown and --junit."
        )
    study = find_study(Path())
    baseline = baseline or study / "baseline.json"
    if accept:
        check_replaceable(baseline, "--baseline", BASELINE_SIGNATURE)
    if markdown and markdown == junit:
        raise InputError(f"--markdown and --junit are both {markdown}. Use two files.")
    for option, path in (("--markdown", markdown), ("--junit", junit)):
        if path and not _is_stream(path):
            check_output_file(path, option, REPORT_SIGNATURES[option], is_private=False)
    accepted_baseline = None if accept and not widen else _read_baseline(baseline)
    check_study_is_current(study)
    with chdir(study):
        card = read_model_card(paths.CLASSIFIER)
        scores, pretrained = collect_gate_scores(card, read_results()), card.start.kind != "random"
    protocol = read_protocol(study)
    if accepted_baseline and accepted_baseline.protocol != protocol:
        raise InputError(
            f"{baseline} was accepted with evaluate.protocol: {accepted_baseline.protocol}, but "
            f"this study uses {protocol}, which scores other infants. Restore the setting, or "
            "replace the baseline with `ropml gate --accept`."
        )
    if accept or not accepted_baseline:
        _write_baseline(baseline, accepted_baseline, scores, pretrained, protocol)
        return
    for pattern, _ in tolerance:
        if not any(fnmatchcase(name, pattern) for name in accepted_baseline.scores):
            raise InputError(f"--tolerance {pattern!r} fits no score name in {baseline}.")
    checks = list(compare_to_baseline(accepted_baseline, scores, pretrained, dict(tolerance)))
    for path, format_report in ((markdown, format_markdown), (junit, format_junit)):
        if path:
            _write_report(path, format_report(checks))
    if not all(check.passed for check in checks):
        raise CheckFailed(format_text(checks))
    click.echo(format_text(checks))


def _write_baseline(
    path: Path,
    previous: "GateBaseline | None",
    scores: "pd.DataFrame",
    pretrained: bool,
    protocol: "EvaluationProtocol",
) -> None:
    """Write a baseline for `scores`: `previous` widened, or a new one if that is None."""
    from ropml.checks.gate import compare_to_baseline, create_baseline, widen_baseline
    from ropml.files import write_atomically

    baseline = (
        widen_baseline(previous, scores)
        if previous
        else create_baseline(scores, pretrained, protocol)
    )
    if previous:
        if not all(check.passed for check in compare_to_baseline(baseline, scores, pretrained, {})):
            raise InputError(
                f"--widen cannot include this study: it differs from {path} by more than "
                "training noise. `ropml gate` lists the differences."
            )
        for check in compare_to_baseline(previous, scores, pretrained, {}):
            if not check.passed:
                click.echo(f"Now allowed, {check.name}: {check.detail}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(baseline.model_dump_json(indent=1) + "\n", encoding="utf-8")
    if not baseline.signs:
        click.echo("No concept's effect is significant, so their tolerances hold little.")
    click.echo(f"Accepted. Commit {path}.")


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _write_report(path: Path, text: str) -> None:
    with nullcontext(path) if _is_stream(path) else publish_file(path, is_private=False) as target:
        target.write_text(text, encoding="utf-8")


def _read_baseline(path: Path) -> "GateBaseline":
    from pydantic import ValidationError

    from ropml.checks.gate import GateBaseline

    if not path.exists():
        raise InputError(f"There is no baseline at {path}. Create it with `ropml gate --accept`.")
    try:
        return GateBaseline.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is corrupt, or requires a newer version of ropml.") from error
