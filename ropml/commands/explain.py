"""`ropml explain`: a report on a Keras or ONNX model, without a study."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ropml.commands.cohort_options import add_source_options, parse_classes
from ropml.commands.outputs.publishing import publish_report
from ropml.commands.paths import FILE_OR_DIRECTORY, NEW_DIRECTORY
from ropml.commands.photos import add_weights_option

if TYPE_CHECKING:
    from ropml.cohort import CohortSource

PAGE_SIGNATURE = rb"<!doctype html>.*<title>Model explanation.*ropml \S+ is research software"


@click.command()
@click.option(
    "--model",
    "model_path",
    required=True,
    type=FILE_OR_DIRECTORY,  # not resolved: a symlink's target may lack the suffix
    metavar="FILE",
    help="A classifier's .keras, .h5 or .onnx file.",
)
@click.option(
    "--out", "output_directory", required=True, type=NEW_DIRECTORY, help="The report's directory."
)
@click.option(
    "--input",
    type=click.Choice(["photo", "grey", "green", "vessel-map"]),
    help="What the model reads.  [default: inferred]",
)
@click.option(
    "--scaling",
    metavar="NAME",
    help="The model's pixel values: 0-255, 0-1, symmetric (-1 to 1), imagenet, caffe, or MEAN/STD "
    "for pixels from 0 to 255, as in 110,70,40/60,40,25.  [default: inferred]",
)
@click.option(
    "--outputs",
    metavar="A,B,C",
    callback=parse_classes,
    help="The class of each output, in order. For a single output, the negative class and then the "
    "positive one.  [default: inferred]",
)
@click.option(
    "--output-type",
    type=click.Choice(["logits", "probabilities"]),
    help="What the outputs are, if the model's last operation does not show it.",
)
@click.option(
    "--input-shape",
    metavar="SIZES",
    help="One image's shape, as in 224,224,3 or 3,224,224, if the model does not fix it.",
)
@click.option(
    "--channel-order",
    type=click.Choice(["rgb", "bgr"]),
    help="[default: rgb; bgr for --scaling caffe]",
)
@click.option(
    "--resize",
    type=click.Choice(["stretch", "crop", "pad"]),
    help="How a photograph gets the model's aspect ratio.  [default: stretch]",
)
@click.option(
    "--interpolation",
    type=click.Choice(["area", "bilinear", "nearest"]),
    help="Only area is antialiased.  [default: area]",
)
@click.option(
    "--skip-label-check",
    is_flag=True,
    help="Explain the model even if the labels contradict these options. Nothing is inferred.",
)
@click.option(
    "--layer", metavar="NAME", help="For concept attribution.  [default: the last spatial layer]"
)
@click.option(
    "--max-photos",
    type=click.IntRange(2),
    default=60,
    show_default=True,
    help="How many photographs to edit.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds the samples and the edits.")
@add_weights_option
@add_source_options
def command(
    model_path: Path,
    output_directory: Path,
    source: "CohortSource | None",
    max_photos: int,
    seed: int,
    **model_options: Any,
) -> None:
    """Explain a Keras or ONNX classifier by editing the vessels in labelled photographs.

    The model's input, scaling and class order are inferred where its file or the labels determine
    them. Otherwise the command names the option to give. No code in the file is run.
    """
    if source is None:
        raise click.UsageError("--images is required: the directory of photographs.")
    if source.masks:
        raise click.UsageError("--masks does not apply: an edited photograph has no mask.")
    from ropml.inference.external_model.explanation import explain_model
    from ropml.inference.external_model.settings import ModelSettings
    from ropml.views.model_explanation import format_explanation_summary, write_explanation_report

    with publish_report(output_directory, PAGE_SIGNATURE) as staging_directory:
        options = ModelSettings(**model_options)
        explanation = explain_model(model_path, source, options, max_photos, seed)
        write_explanation_report(explanation, staging_directory)
    click.echo(format_explanation_summary(explanation))
    click.echo(f"Report: {(output_directory / 'index.html').resolve()}")
