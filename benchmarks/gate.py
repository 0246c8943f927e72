"""Check that the gate passes across processors and training seeds, and fails on injected faults.

    python benchmarks/gate.py DIRECTORY [--weights inception-v1-9.onnx] [--variants NAME ...]

Creates the demo study in DIRECTORY as the baseline. Each variant then reruns the stages that it
affects, on a copy and in a separate process, so that a fault can be injected into the code as well
as the data. Finished variants are cached, so a second call only repeats the comparison.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from ropml.checks.gate import compare_to_baseline, create_baseline
from ropml.checks.gate_scores import collect_gate_scores
from ropml.classifier import saved
from ropml.runtime.process import import_keras, prepare_environment
from ropml.study import paths
from ropml.study.datasets import read_inputs, read_map
from ropml.study.paths import PARAMS
from ropml.study.results import read_results

TRAINING_STAGES = ("opinion", "tune", "train", "evaluate", "attribute", "intervene")
ALL_STAGES = ("draw", "start", "cohort", "segment", "measure", "validate", "rank", *TRAINING_STAGES)
MARKS = ("OK", "PRE", "PLUS")
ONE_THREAD = dict.fromkeys(
    ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1"
)
ONEDNN_ON, ONEDNN_OFF = ({"TF_ENABLE_ONEDNN_OPTS": value} for value in "10")
NO_AVX = {"OPENCV_CPU_DISABLE": "AVX2,FMA3,AVX", "NPY_DISABLE_CPU_FEATURES": "X86_V3"}
# Each of these runs every stage, starting with `draw`.
ENVIRONMENTS = {
    "accepted": ONEDNN_OFF,
    "onednn-on": ONEDNN_ON,
    "one-thread-no-avx": ONEDNN_OFF | ONE_THREAD | NO_AVX,
    "one-thread-onednn-on": ONEDNN_ON | ONE_THREAD,
}


def run_stages(*stages: str) -> None:
    for stage in stages:
        import_module(f"ropml.stages.{stage}").run()


def edit_params(values: dict[str, object]) -> None:
    yaml = YAML()
    params = yaml.load(PARAMS)
    for name, value in values.items():
        section, key = name.split(".")
        params[section][key] = value
    yaml.dump(params, PARAMS)


def run_all_stages() -> None:
    """Duplicate single-image batches, on which oneDNN would take hours without AVX-512."""
    import keras

    predict = keras.Model.predict_on_batch

    def predict_doubled(model, batch):
        return (
            predict(model, np.repeat(batch, 2, 0))[:1] if len(batch) == 1 else predict(model, batch)
        )

    if os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1":
        keras.Model.predict_on_batch = predict_doubled
    run_stages(*ALL_STAGES)


def shuffle_concepts() -> None:
    features = pd.read_parquet(paths.FEATURES)
    shuffled_ids = np.random.default_rng(0).permutation(features["id"])
    features.assign(id=shuffled_ids).to_parquet(paths.FEATURES)
    run_stages("attribute")


def flip_gradient() -> None:
    from ropml.attribution.adapters import keras_tensorflow

    compute_gradients = keras_tensorflow._compute_channel_gradients
    with patch.object(
        keras_tensorflow,
        "_compute_channel_gradients",
        lambda gradient, *rest: compute_gradients(-gradient, *rest),
    ):
        run_stages("attribute")


def drop_pretraining() -> None:
    """Remove the initial weights, while the study still records them as pretrained."""
    np.savez(paths.INITIAL_WEIGHTS / "weights.npz")
    run_stages(*TRAINING_STAGES[1:])


def stamp_grades(font_scale: float) -> None:
    """Write the grade on each vessel map, after the features were measured."""
    usable = pd.read_parquet(paths.USABLE)
    grades, is_test = usable["label"].cat.codes, usable["split"] == "test"
    clean_maps = {image_id: read_map(image_id) for image_id in usable["id"]}

    def write_maps(marks: pd.Series) -> None:
        origin, thickness = (8, round(30 * font_scale)), round(3 * font_scale)
        for (image_id, vessels), mark in zip(clean_maps.items(), marks, strict=True):
            stamped = vessels.copy()
            cv2.putText(stamped, MARKS[mark], origin, 0, font_scale, (255,), thickness)
            cv2.imwrite(str(paths.MAPS / f"{image_id}.png"), stamped)

    write_maps(grades)
    run_stages(*TRAINING_STAGES[1:])
    write_maps((grades + 1) % 3)
    classifier = saved.load_classifier(paths.CLASSIFIER)
    maps = read_inputs(classifier.card.input_spec, usable["id"][is_test])
    predicted = classifier.predict_logits(maps).argmax(axis=1)
    print(f"Accuracy with wrong stamps: {np.mean(predicted == grades[is_test]):.3f}")


INJECTIONS = {
    "shuffled-concepts": shuffle_concepts,
    "flipped-gradient": flip_gradient,
    "lost-pretraining": drop_pretraining,
    "small-stamp": lambda: stamp_grades(2),
    "large-stamp": lambda: stamp_grades(5),
}


def run_variant(name: str) -> None:
    """Run in the current directory, which holds a copy of the study."""
    import_keras()
    if name.startswith("seed-"):
        seed = int(name.removeprefix("seed-"))
        edit_params({f"{section}.seed": seed for section in ("classifier", "tune", "opinion")})
        run_stages(*TRAINING_STAGES)
    else:
        INJECTIONS.get(name, run_all_stages)()


def read_scores(study: Path) -> tuple[pd.DataFrame, float]:
    """Return the gated scores and the accuracy."""
    os.chdir(study)
    results = read_results()
    accuracy = results["evaluation"].query("metric == 'accuracy'")["value"].item()
    return collect_gate_scores(saved.read_model_card(paths.CLASSIFIER), results), accuracy


def main() -> None:
    default_variants = [
        *list(ENVIRONMENTS)[1:],
        *INJECTIONS,
        *(f"seed-{seed}" for seed in range(11, 21)),
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights", default="random")
    parser.add_argument("--cohort-seed", type=int, default=0, help="0 is the demo's cohort")
    parser.add_argument("--variants", nargs="*", default=default_variants)
    options = parser.parse_args()
    directory, script = options.directory.resolve(), Path(__file__).resolve()
    is_pretrained = options.weights != "random"
    if not (directory / "empty").exists():
        init = ["init", directory / "empty", "--weights", options.weights, "--profile", "quick"]
        subprocess.run([sys.executable, "-m", "ropml", *init], check=True)
        os.chdir(directory / "empty")
        # No gated score needs the randomised network.
        edit_params({"draw.seed": options.cohort_seed, "attribute.randomised": False})
    for name in ["accepted", *options.variants]:
        if name == "lost-pretraining" and not is_pretrained:
            continue
        study, temporary_directory = directory / name, directory / f"{name}.unfinished"
        if not study.exists():
            source = directory / ("empty" if name in ENVIRONMENTS else "accepted")
            shutil.rmtree(temporary_directory, ignore_errors=True)
            shutil.copytree(
                source, temporary_directory, ignore=shutil.ignore_patterns(".*", "photos")
            )
            variables = os.environ | ENVIRONMENTS.get(name, {})
            command = [sys.executable, script, "--run", name]
            subprocess.run(command, cwd=temporary_directory, env=variables, check=True)
            temporary_directory.rename(study)
        scores, accuracy = read_scores(study)
        if name == "accepted":
            baseline = create_baseline(scores, is_pretrained)
        checks = list(compare_to_baseline(baseline, scores, is_pretrained, {}))
        failures = Counter(check.name.partition("/")[0] for check in checks if not check.passed)
        tightest_check = max(checks, key=lambda check: check.tolerance_fraction)
        aucs = ", ".join(f"{auc:.3f}" for auc in scores["value"].filter(regex="^auc/"))
        status = f"FAILED {dict(failures)}" if failures else "passed"
        print(
            f"{name}: {status}; accuracy {accuracy:.3f}; AUC {aucs}; {tightest_check.name} "
            f"used {tightest_check.tolerance_fraction:.0%} of its tolerance",
            flush=True,
        )


if __name__ == "__main__":
    prepare_environment()
    if sys.argv[1:2] == ["--run"]:
        run_variant(sys.argv[2])
    else:
        main()
