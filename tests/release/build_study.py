"""Build the study fixtures with the release. `test_stored_study.py` runs this script."""

import shutil
import subprocess
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import cv2
import mlflow
import numpy as np
import onnx
from ruamel.yaml import YAML

from ropml.commands import cli
from ropml.synthetic import SyntheticSettings, draw_cohort, draw_retina

IMAGE_SIZE = (400, 300)
QUANTIZATION_STEP = 4
ACTIVE_CHANNEL_COUNT = 4
SEGMENTER_PARAMS = {"prepare.synthetic": 4, "vessels.steps": 20, "vessels.batch_size": 2}
STUDY_PARAMS = {
    "cohort.test_share": 0.4,
    "cohort.folds": 2,
    "segment.weights": "weights/segmenter.keras",
    "rank.forests": 3,
    "classifier.views": 1,
    "classifier.epochs": 2,
    "tune.trials": 2,
    "attribute.layers": ["mixed_4f", "mixed_5c"],
    "attribute.poolings": ["avg"],
    "attribute.randomised": False,
}


def run_module(*arguments, cwd):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=cwd, check=True)


def invoke_command(*arguments, cwd):
    """Run a `ropml` command in this process, which has already imported TensorFlow."""
    with chdir(cwd):
        assert not cli(list(map(str, arguments)), standalone_mode=False)


def commit_all(project, message):
    subprocess.run(["git", "add", "--all"], cwd=project, check=True)
    subprocess.run(["git", "commit", "--quiet", "--message", message], cwd=project, check=True)


def update_params(project, overrides):
    yaml = YAML()
    params = yaml.load(project / "params.yaml")
    for name, value in overrides.items():
        section, key = name.split(".")
        params[section][key] = value
    yaml.dump(params, project / "params.yaml")


def write_cohort(directory, infant_count, seed):
    """Write downscaled, quantized synthetic retinas, which compress well, with masks and labels."""
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    cohort = draw_cohort(SyntheticSettings(infants=infant_count, photographs=1, seed=seed))
    cohort["patient"] = f"cohort-{seed}-" + cohort["patient"]
    cohort["image"] = cohort["patient"] + ".png"
    for row in cohort.itertuples():
        retina = draw_retina(row.tortuosity, row.dilation, row.seed)
        image = cv2.resize(retina.photo[..., ::-1], IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        mask = cv2.resize(retina.vessels, IMAGE_SIZE, interpolation=cv2.INTER_AREA) > 0.4
        cv2.imwrite(directory / "images" / row.image, image - image % QUANTIZATION_STEP)
        cv2.imwrite(directory / "masks" / row.image, np.uint8(255) * mask)
    cohort[["image", "patient", "label"]].to_csv(directory / "labels.csv", index=False)
    return ["--images", directory / "images", "--labels", directory / "labels.csv"]


def write_sparse_weights(path):
    """Write Inception-V1 weights with ACTIVE_CHANNEL_COUNT non-zero filters in each layer."""
    from ropml.classifier.architecture import BLOCKS  # internal to the release

    rng = np.random.default_rng(0)
    tensors = {}

    def add_convolution(name, inputs, filter_count, size, gain=1.0):
        """Take and return a boolean mask of the active channels."""
        kernel = np.zeros((filter_count, len(inputs), size, size), np.float32)
        values = rng.normal(size=(ACTIVE_CHANNEL_COUNT, inputs.sum(), size, size))
        values *= gain * np.sqrt(2 / values[0].size)
        # A positive sum keeps every filter active on non-negative inputs.
        values *= np.sign(values.sum(axis=(1, 2, 3), keepdims=True))
        kernel[:ACTIVE_CHANNEL_COUNT, inputs] = values
        tensors[f"{name}_w_0"], tensors[f"{name}_b_0"] = kernel, np.zeros(filter_count, np.float32)
        return np.arange(filter_count) < ACTIVE_CHANNEL_COUNT

    active = add_convolution("conv1/7x7_s2", np.ones(3, bool), 64, 7, gain=0.05)
    active = add_convolution("conv2/3x3_reduce", active, 64, 1)
    active = add_convolution("conv2/3x3", active, 192, 3)
    for block, widths in BLOCKS.items():
        prefix = f"inception_{block[-2]}{chr(ord(block[-1]) - 1)}"
        reduced_3x3 = add_convolution(f"{prefix}/3x3_reduce", active, widths[1], 1)
        reduced_5x5 = add_convolution(f"{prefix}/5x5_reduce", active, widths[3], 1)
        branches = [
            add_convolution(f"{prefix}/1x1", active, widths[0], 1, gain=0.6),
            add_convolution(f"{prefix}/3x3", reduced_3x3, widths[2], 3, gain=0.6),
            add_convolution(f"{prefix}/5x5", reduced_5x5, widths[4], 5, gain=0.6),
            add_convolution(f"{prefix}/pool_proj", active, widths[5], 1, gain=0.6),
        ]
        active = np.concatenate(branches)
    tensors["loss3/classifier_w_0"] = np.zeros((1, 1, 1000, len(active)), np.float32)
    tensors["loss3/classifier_b_0"] = np.zeros(1000, np.float32)
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in tensors.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "", [], [], initializers)), path)


def fine_tune_segmenter(directory):
    cohort, project = directory / "annotated", directory / "segmenter"
    write_cohort(cohort, infant_count=5, seed=3)
    options = ["--images", cohort / "images", "--masks", cohort / "masks"]
    run_module("ropml", "init", project, "--pipeline", "segmenter", *options, cwd=directory)
    update_params(project, SEGMENTER_PARAMS)
    with chdir(project):  # only the weights are kept, so DVC need not record these stages
        for name in ("prepare", "vessels", "disc"):
            import_module(f"ropml.stages.segmenter.{name}").run()


def train_study(directory):
    study, weights = directory / "study", directory / "sparse.onnx"
    write_sparse_weights(weights)
    options = write_cohort(directory / "training", infant_count=21, seed=1)
    options += ["--weights", weights, "--profile", "quick"]
    run_module("ropml", "init", study, *options, cwd=directory)
    shutil.copyfile(directory / "segmenter/out/segmenter.keras", study / "weights/segmenter.keras")
    run_module("dvc", "add", "weights/segmenter.keras", cwd=study)
    update_params(study, STUDY_PARAMS)
    commit_all(study, "Use the fine-tuned segmenter")
    run_module("ropml", "run", cwd=study)
    run_module("ropml", "gate", "--accept", cwd=study)
    commit_all(study, "Accept the first results")


def record_outputs(directory):
    """Write what the release computes from the study to `directory / "expected"`."""
    import ropml
    from ropml.attribution import ConceptVectors
    from ropml.classifier.saved import load

    study, expected = directory / "study", directory / "expected"
    options = write_cohort(directory / "external", infant_count=6, seed=2)
    images = sorted((directory / "external/images").iterdir())
    invoke_command("predict", *images, "--out", expected / "predict", cwd=study)
    invoke_command("evaluate", *options, "--out", expected / "evaluate", cwd=study)
    run_module("ropml", "gate", "--junit", expected / "gate.xml", cwd=study)

    mlflow.set_tracking_uri(f"sqlite:///{study / 'mlflow.db'}")
    runs = mlflow.search_runs(experiment_names=["ropml"]).drop(columns="artifact_uri")
    runs.to_csv(expected / "runs.csv", index=False)
    (run_id,) = runs.loc[runs["tags.mlflow.parentRunId"].isna(), "run_id"]
    logged_model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    logged_model.predict(images).to_csv(expected / "logged_model.csv", index=False)

    segmentation = ropml.segment(images[0], weights=study / "weights/segmenter.keras")
    inputs = np.repeat(np.uint8(255 * segmentation.vessels)[None, :224, :224, None], 3, axis=-1)
    classifier = load(study / "model/classifier.keras")
    vectors = ConceptVectors.load(study / "model/concepts/vectors.npz")
    vectors.sensitivities(classifier, inputs).to_csv(expected / "sensitivities.csv", index=False)
    np.savez(
        expected / "arrays.npz",
        vessels=segmentation.vessels.astype(np.float16),
        disc=[*segmentation.disc, segmentation.disc_diameter],
        inputs=inputs,
        logits=classifier.predict_on_batch(inputs),
    )


if __name__ == "__main__":
    build_directory = Path(sys.argv[1])
    fine_tune_segmenter(build_directory)
    train_study(build_directory)
    record_outputs(build_directory)
