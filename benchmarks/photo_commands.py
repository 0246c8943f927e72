"""The start-up and throughput of `ropml segment`, `measure`, `features` and `measure_photo`.

    python benchmarks/photo_commands.py PHOTO... [--parts cold many] [--repeats 3]

cold: each command on the first PHOTO in a new process, against `import tensorflow`. A first run
also compiles Numba's kernels. many: each command on every PHOTO.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

API_CODE = """
import sys, ropml
from contextlib import suppress
for path in sys.argv[1:]:
    with suppress(ropml.InputError):
        ropml.measure_photo(path)
"""
PHOTO_COMMANDS = ("segment", "measure")
MASK_REPEAT_COUNT = 10  # a mask takes far less time than its photograph


def time_python(*arguments, **variables):
    """Run the interpreter with environment `variables`; return its wall and CPU seconds."""
    start_cpu, start_time = sum(os.times()[2:4]), time.perf_counter()  # children's user and system
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    return {"wall s": time.perf_counter() - start_time, "CPU s": sum(os.times()[2:4]) - start_cpu}


def time_command(name, inputs, directory, **variables):
    """Run a ropml command whose output is a new path in `directory`."""
    output_path = Path(tempfile.mkdtemp(dir=directory), name if name == "segment" else "table.csv")
    return time_python("-m", "ropml", name, *inputs, "--out", output_path, **variables)


def benchmark_cold_start(photos, directory, repeat_count):
    def time_one_photo(name):
        return time_command(name, photos[:1], directory, NUMBA_CACHE_DIR=str(directory / name))

    rows = [{"what": f"{name}, first run"} | time_one_photo(name) for name in PHOTO_COMMANDS]
    for _ in range(repeat_count):
        rows.append({"what": "import tensorflow"} | time_python("-c", "import tensorflow"))
        rows += [{"what": name} | time_one_photo(name) for name in PHOTO_COMMANDS]
    table = pd.DataFrame(rows).groupby("what", sort=False).median()
    return table.join((table / table.loc["import tensorflow"]).add_suffix(" / import"))


def benchmark_throughput(photos, directory, _repeat_count):
    rows = {name: time_command(name, photos, directory) for name in PHOTO_COMMANDS}
    masks = sorted(directory.glob("*/segment/masks/*.png")) * MASK_REPEAT_COUNT
    rows["features"] = time_command("features", masks, directory)
    rows["measure_photo in a loop"] = time_python("-c", API_CODE, *photos)
    table = pd.DataFrame(rows).T.assign(images=len(photos))
    table.loc["features", "images"] = len(masks)
    table["CPU ms an image"] = 1e3 * table["CPU s"] / table["images"]
    return table.assign(**{"cores busy": table["CPU s"] / table["wall s"]})


def main():
    parts = {"cold": benchmark_cold_start, "many": benchmark_throughput}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            table = parts[name](options.photos, Path(directory), options.repeats)
        print(f"{name}\n{table.round(2).to_string()}\n")


if __name__ == "__main__":
    main()
