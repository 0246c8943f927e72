"""The section on the data checks and the segmentations."""

import re
from collections.abc import Iterator

from ropml.views.blocks import Block, Details, Fragment, Heading, Notice, Section, TableBlock
from ropml.views.formatting import capitalize_first, get_concept_label
from ropml.views.report.inputs import ReportInputs

MAX_OVERLAYS_PER_GROUP = 4


def build_quality_section(inputs: ReportInputs) -> Section:
    checks = inputs.tables["checks"]
    counts = checks.groupby("rule", sort=False)["passed"].agg(Met="sum", Tested="size")
    table = counts.rename(index=capitalize_first).reset_index(names="Expectation")
    warnings = checks[~checks["passed"]].fillna({"detail": ""})
    introduction = "The segmented vessels and optic disc, in photographs not selected for quality."
    return Section(
        "quality",
        "Data quality",
        [
            f"The data meet {checks['passed'].sum()} of {len(checks)} expectations.",
            *(
                Notice(f"Warning: {_label_measures(row.detail or row.rule)}")
                for row in warnings.itertuples()
            ),
            Details("The checks", [TableBlock("data_checks", "The data checks.", table)]),
            Details("Sample segmentations", [introduction, *_draw_overlays(inputs)]),
        ],
    )


def _label_measures(text: str) -> str:
    return re.sub(r"\w+", lambda match: get_concept_label(match[0], lowercase=True), text)


def _draw_overlays(inputs: ReportInputs) -> Iterator[Block]:
    """Yield a heading and sample overlays for each class and each kind of failure."""
    usable, ungradable = inputs.usable, inputs.tables["ungradable"]
    groups = {f"Graded {name}": rows for name, rows in usable.groupby("label", observed=True)}
    if not inputs.cohort.masks:
        groups["No optic disc was found"] = usable[~usable["has_disc"]]
    groups |= {f"Not gradable: {problem}": rows for problem, rows in ungradable.groupby("problem")}
    for title, rows in groups.items():
        images = [
            (overlay, ("", image_id))
            # Ids are hashes, so the lowest are an unbiased sample.
            for image_id in sorted(rows["id"])[:MAX_OVERLAYS_PER_GROUP]
            for overlay in inputs.draw_images(image_id)[1:2]
        ]
        if images:
            yield Heading(title)
            yield Fragment("gallery.html", {"images": images})
