"""The start-up and throughput of `ropml predict` and `Study.predict`.

    python benchmarks/predict.py STUDY PHOTO... [--parts cold many] [--edited-count 3]

cold: the time until a new process prints the first PHOTO's grade, against `import tensorflow`.
many: CPU time per PHOTO in a warm process, against the networks' own. That is the CPU time of the
calls to ONNX Runtime, each of which is limited to its calling thread.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import psutil

import ropml
from ropml.commands import cli
from ropml.onnx_networks import OnnxNetwork


def list_arguments(options, photos, directory):
    output_directory = Path(tempfile.mkdtemp(dir=directory), "out")
    arguments = ["predict", *photos, "--study", options.study, "--out", output_directory]
    return [*map(str, arguments), "--allow-out-of-distribution"]


def time_first_line(*arguments):
    """Return the interpreter's wall and CPU seconds until it prints a line."""
    start_time = time.perf_counter()
    with psutil.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        times = {"wall s": time.perf_counter() - start_time, "CPU s": sum(process.cpu_times()[:4])}
        process.kill()
    return times


def benchmark_cold_start(options, directory):
    rows = []
    for _ in range(options.repeats):
        arguments = list_arguments(options, options.photos[:1], directory)
        rows += [
            {"what": "import tensorflow"} | time_first_line("-c", "import tensorflow; print()"),
            {"what": "first grade"} | time_first_line("-m", "ropml", *arguments),
        ]
    table = pd.DataFrame(rows).groupby("what", sort=False).median()
    return table.join((table / table.loc["import tensorflow"]).add_suffix(" / import"))


def benchmark_throughput(options, directory):
    os.environ["OMP_NUM_THREADS"] = "1"
    network_times, compute_outputs = [], OnnxNetwork.compute_outputs

    def time_network(network, batch):
        start_time = time.thread_time()
        outputs = compute_outputs(network, batch)
        network_times.append(time.thread_time() - start_time)
        return outputs

    def run_command(photos, *flags):
        with redirect_stdout(io.StringIO()):
            cli([*list_arguments(options, photos, directory), *flags], standalone_mode=False)

    def time_function(function, photos, *arguments, **keywords):
        network_times.clear()
        start_cpu, start_time = time.process_time(), time.perf_counter()
        function(photos, *arguments, **keywords)
        return {
            "photographs": len(photos),
            "wall s": (time.perf_counter() - start_time) / len(photos),
            "CPU s": (time.process_time() - start_cpu) / len(photos),
            "networks' CPU s": sum(network_times) / len(photos),
        }

    OnnxNetwork.compute_outputs = time_network
    photos, study = options.photos, ropml.load_study(options.study)
    run_command(photos[:1])  # imports the libraries and loads Numba's kernels
    study.load_grader()
    rows = {
        "predict": time_function(run_command, photos[-options.edited_count :]),
        "predict --no-edits": time_function(run_command, photos, "--no-edits"),
        "Study.predict": time_function(study.predict, photos, allow_out_of_distribution=True),
    }
    table = pd.DataFrame(rows).T
    return table.assign(ratio=table["CPU s"] / table["networks' CPU s"])


PARTS = {"cold": benchmark_cold_start, "many": benchmark_throughput}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--edited-count", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in options.parts:
            print(PARTS[part](options, directory).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
