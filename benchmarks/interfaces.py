"""Time every feature through Python, the command line and DVC, relative to a floor.

    python benchmarks/interfaces.py OUTPUT --weights inception-v1-9.onnx [--sizes 480 4800]

Each size draws a new synthetic cohort and runs a study on it from files, as a user would, and then
applies the study to new photographs. Cold is the first run and warm the second, which can use a
cache. Times are wall-clock, so use an idle machine. OUTPUT/times.csv is updated after each row.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from ropml.commands.subprocesses import build_environment
from ropml.images import write_png
from ropml.measures import DEFAULT_CONCEPTS
from ropml.parallel import map_in_threads
from ropml.runtime.process import prepare_environment
from ropml.stages.graph import STAGES
from ropml.synthetic import SyntheticSettings, draw_cohort, draw_retina

PHOTOGRAPHS_PER_INFANT = 6
MAX_NEW_PHOTOGRAPHS = 1000
CACHED_STAGES = ("segment", "measure", "tune")
CALLS_SCRIPT = Path(__file__).with_name("interface_calls.py")
# Each stage's floor. Training takes many passes, so compare its ratio across sizes.
STAGE_FLOORS = {"segment": "u-net", "measure": "skeleton"} | dict.fromkeys(
    ("tune", "train", "evaluate", "attribute"), "forward pass"
)


class Benchmark:
    def __init__(self, directory: Path) -> None:
        self.directory, self.rows = directory, []

    def run_command(self, command: list, cwd: Path) -> tuple[float, float]:
        """Return the seconds elapsed, and the peak memory of the largest process in GB."""
        with (self.directory / "log.txt").open("a") as log:
            start = time.perf_counter()
            child = subprocess.Popen(
                command, cwd=cwd, env=build_environment(), stdout=log, stderr=log
            )
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command} failed. See {self.directory / 'log.txt'}.")
        return time.perf_counter() - start, usage.ru_maxrss / 1e6

    def time_command(self, name, size, floor, command, cwd, warm_command=None) -> None:
        cold_seconds, memory_gb = self.run_command(command, cwd)
        warm_seconds = self.run_command(warm_command, cwd)[0] if warm_command else None
        self.add_row(name, size, floor, cold_seconds, warm_seconds, memory_gb)

    def add_row(self, name, size, floor, cold_seconds, warm_seconds, memory_gb=None) -> None:
        ratio = cold_seconds / floor[1]
        self.rows.append((name, size, cold_seconds, warm_seconds, memory_gb, *floor, ratio))
        self.build_table().to_csv(self.directory / "times.csv", index=False)

    def time_floor(self, name: str, command: list, cwd: Path) -> tuple[str, float]:
        return name, min(self.run_command(command, cwd)[0] for _ in range(3))

    def build_table(self) -> pd.DataFrame:
        columns = ["what", "size", "cold s", "warm s", "GB", "floor", "floor s", "cold / floor"]
        return pd.DataFrame(self.rows, columns=columns)


def build_python_command(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def draw_cohorts(directory: Path, size: int, new_count: int, seed: int) -> None:
    """Write the directories `photos` and `new`, each with its sheet, and no infant in both."""
    infants = -(-(size + new_count) // PHOTOGRAPHS_PER_INFANT)
    settings = SyntheticSettings(infants=infants, photographs=PHOTOGRAPHS_PER_INFANT, seed=seed)
    plan = draw_cohort(settings).assign(image=lambda rows: rows.index.map("{}.png".format))
    for name, rows in (("photos", plan[:size]), ("new", plan[size : size + new_count])):

        def save_photo(row, output_directory=directory / name) -> None:
            write_png(
                output_directory / row.image,
                draw_retina(row.tortuosity, row.dilation, row.seed).photo,
            )

        map_in_threads(save_photo, list(rows.itertuples()), "Drawing")
        rows[["image", "patient", "label"]].to_csv(directory / f"{name}.csv", index=False)


def run_cohort_benchmarks(benchmark: Benchmark, size: int, options: argparse.Namespace) -> None:
    directory, new_count = benchmark.directory / str(size), min(size // 4, MAX_NEW_PHOTOGRAPHS)
    study, cohort = directory / "study", ["--images", "photos", "--labels", "photos.csv"]
    draw_cohorts(directory, size, new_count, options.seed + size)
    calls = subprocess.run(
        [sys.executable, CALLS_SCRIPT, directory / "new"], stdout=subprocess.PIPE, check=True
    )
    measured = json.loads(calls.stdout)
    tensorflow = benchmark.time_floor(
        "import tensorflow", build_python_command("import tensorflow"), directory
    )

    def get_floor(name: str, count: int) -> tuple[str, float]:
        return name, count * measured["floors"][name]

    for name, (count, cold_seconds, warm_seconds, floor) in measured["calls"].items():
        benchmark.add_row(name, count, get_floor(floor, count), cold_seconds, warm_seconds)
    benchmark.time_command(
        "ropml check", size, get_floor("decoding", size), ["ropml", "check", *cohort], directory
    )
    first_row = len(benchmark.rows)
    init_command = ["ropml", "init", study, *cohort, "--weights", options.weights]
    init_command += ["--profile", options.profile, "--protocol", "holdout"]
    import_command = ["env", "-C", study, "ropml", "import"]
    benchmark.time_command(
        "ropml init, import",
        size,
        get_floor("recoding", size),
        init_command,
        directory,
        import_command,
    )
    for stage in list(STAGES)[1:]:
        floor = get_floor(STAGE_FLOORS[stage], size) if stage in STAGE_FLOORS else tensorflow
        repro_command = ["dvc", "repro", "--single-item", stage]
        warm_command = [*repro_command, "--force"] if stage in CACHED_STAGES else None
        benchmark.time_command(f"stage {stage}", size, floor, repro_command, study, warm_command)
    study_rows = benchmark.build_table()[first_row:]
    seconds, memory_gb = study_rows["cold s"].sum(), study_rows["GB"].max()
    benchmark.add_row("the study", size, get_floor("forward pass", size), seconds, None, memory_gb)
    status = benchmark.time_floor("dvc status", ["dvc", "status"], study)
    for command in ("dvc repro", "ropml run", "ropml gate --accept"):
        benchmark.time_command(
            f"{command}, up to date", size, status, command.split(), study, command.split()
        )
    for count, photos in ((1, f"new/{size}.png"), (new_count, "new")):
        for name, input_arguments, output_path, floor in (
            ("segment", [photos], f"segmented{count}", "u-net"),
            ("features", [f"segmented{count}/masks"], f"features{count}.csv", "skeleton"),
            ("predict", [photos, "--study", study], f"predicted{count}", "u-net and passes"),
        ):
            floor = tensorflow if count == 1 else get_floor(floor, count)
            command = ["ropml", name, *input_arguments, "--out", output_path]
            benchmark.time_command(
                f"ropml {name}", count, floor, command, directory, count == 1 and command
            )
    command = ["ropml", "evaluate", "--study", study, "--images", "new", "--labels", "new.csv"]
    floor = get_floor("u-net and a pass", new_count)
    benchmark.time_command("ropml evaluate", new_count, floor, command, directory)
    fit_count, *_ = measured["calls"]["MonotonicClassifier.fit"]
    run_tabular_benchmark(benchmark, directory, new_count, get_floor("a Keras fit", fit_count))


def run_tabular_benchmark(
    benchmark: Benchmark, directory: Path, size: int, floor: tuple[str, float]
) -> None:
    """Time the tabular pipeline at predicting plus disease from the new photographs' concepts."""
    table = pd.read_csv(directory / f"features{size}.csv")[["image", *DEFAULT_CONCEPTS]].dropna()
    table["image"] = table["image"].str.rpartition("/")[2]
    table = table.merge(pd.read_csv(directory / "new.csv")).drop(columns="image")
    table.assign(label=1 * (table["label"] == "plus")).to_csv(directory / "table.csv", index=False)
    init_command = ["ropml", "init", "tabular", "--pipeline", "tabular", "--table", "table.csv"]
    init_command += ["--target", "label", "--patient-column", "patient"]
    benchmark.run_command(
        [*init_command, *(f"--rising={name}" for name in DEFAULT_CONCEPTS)], directory
    )
    params = (directory / "tabular/params.yaml").read_text()
    (directory / "tabular/params.yaml").write_text(params.replace("folds: 10", "folds: 5"))
    benchmark.time_command(
        "ropml run, tabular", size, floor, ["ropml", "run"], directory / "tabular"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights", type=os.path.abspath, required=True)
    parser.add_argument("--sizes", type=int, nargs="*", default=[480, 4800])
    parser.add_argument("--profile", default="standard")
    parser.add_argument("--seed", type=int, default=3000)
    options = parser.parse_args()
    prepare_environment()
    options.directory.mkdir()
    benchmark = Benchmark(options.directory.resolve())
    pandas = benchmark.time_floor(
        "import pandas", build_python_command("import pandas"), benchmark.directory
    )
    benchmark.time_command(
        "import ropml", 0, pandas, build_python_command("import ropml"), benchmark.directory
    )
    benchmark.time_command("ropml --help", 0, pandas, ["ropml", "--help"], benchmark.directory)
    for size in options.sizes:
        run_cohort_benchmarks(benchmark, size, options)
    print(benchmark.build_table().to_string(index=False, float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    main()
