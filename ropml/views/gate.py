"""The gate's results as text, as Markdown for a pull request, and as JUnit XML."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from ropml.views.markdown import escape_markdown

# For each check: its name, whether it passed, its values, and the fraction of its tolerance used.
GateChecks = Sequence[tuple[str, bool, str, float]]
# Which checks are listed when all have passed.
MAX_LISTED_CHECKS = 3
MIN_LISTED_FRACTION = 0.01


def format_text(checks: GateChecks) -> str:
    """Return the outcome, then a line for each listed check."""
    outcome, rows = _summarize_checks(checks)
    return "\n".join([outcome, *(f"{name}: {detail}" for name, detail in rows)])


def format_markdown(checks: GateChecks) -> str:
    """Return the outcome, then a table of the listed checks."""
    outcome, rows = _summarize_checks(checks)
    lines = [f"| {escape_markdown(name)} | {escape_markdown(detail)} |" for name, detail in rows]
    table = ["", "| Check | Found |", "| --- | --- |", *lines] if lines else []
    return "\n".join([f"**{outcome}**", *table]) + "\n"


def format_junit(checks: GateChecks) -> str:
    """Return a test suite with a test case for each check."""
    failure_count = sum(not passed for _, passed, *_ in checks)
    suite = Element(
        "testsuite", name="ropml gate", tests=str(len(checks)), failures=str(failure_count)
    )
    for name, passed, detail, _ in checks:
        test_case = SubElement(suite, "testcase", classname="ropml.gate", name=name)
        if not passed:
            SubElement(test_case, "failure", message=detail)
    return tostring(suite, "unicode") + "\n"


def _summarize_checks(checks: GateChecks) -> tuple[str, list[tuple[str, str]]]:
    """Return the outcome, and the failed checks or else those closest to their tolerance."""
    if failures := [(name, detail) for name, passed, detail, _ in checks if not passed]:
        return f"The gate failed: {len(failures)} of {len(checks)} checks.", failures
    ranked = sorted(checks, key=lambda check: -check[-1])[:MAX_LISTED_CHECKS]
    rows = [
        (name, detail) for name, _, detail, fraction in ranked if fraction >= MIN_LISTED_FRACTION
    ]
    introduction = "These moved most:" if rows else "Nothing moved."
    return f"The gate passed all {len(checks)} checks. {introduction}", rows
