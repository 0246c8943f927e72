"""Shared fixtures. Studies are created as users create them: with the wheel's commands."""

import compileall
import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import count
from pathlib import Path

import cv2
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import sync_playwright
from ruamel.yaml import YAML

from ropml.runtime.process import prepare_environment
from ropml.synthetic import SyntheticSettings, draw_cohort, draw_retina

CHECKOUT = Path(__file__).parents[1]
# A sitecustomize.py that logs and blocks every connection to another host.
NETWORK_GUARD = """
import os, sys

def check_host(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", os.uname().nodename):
        with open(os.environ["BLOCKED_HOSTS_LOG"], "a") as log:
            print(host, file=log)
        raise OSError(f"tests must not connect to {host}")

sys.addaudithook(check_host)
"""
SMALL_STUDY_PARAMS = {
    "cohort.folds": 2,
    "rank.forests": 3,
    "classifier.views": 1,
    "classifier.epochs": 2,
    "tune.trials": 3,
    "attribute.layers": ["mixed_4f", "mixed_5c"],
    "attribute.randomised": False,
    "attribute.edited_photographs": 4,
    "attribute.detailed_photographs": 1,
}
# These take minutes each, so they start first and the short groups fill the remaining time.
LONG_GROUPS = ("study", "release", "new studies", "cross_validation")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
# Two thirds of a study's bytes. DVC and MLflow add and delete files there, but never rewrite one.
IMMUTABLE_DIRECTORIES = (".dvc/cache/files", "mlruns")
TMP_PATH_INDICES = count()

prepare_environment()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Divide the cores among the xdist workers, whose idle threads would otherwise spin."""
    if worker_count := config.getoption("numprocesses", None):
        config.option.loadscopereorder = False  # keeps the order of the collection
        for name in THREAD_VARIABLES:
            os.environ.setdefault(name, str(max(os.cpu_count() // worker_count, 1)))


@pytest.hookimpl(tryfirst=True)  # before xdist reads the markers
def pytest_collection_modifyitems(items):
    """Give every test an xdist group, so that only one worker builds each shared fixture."""
    ranks = {}
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            module_path = item.nodeid.partition("::")[0]
            name = "study" if "finished" in item.fixturenames else module_path
            item.add_marker(pytest.mark.xdist_group(name))
        (name,) = item.get_closest_marker("xdist_group").args
        ranks[item] = LONG_GROUPS.index(name) if name in LONG_GROUPS else len(LONG_GROUPS)
    items.sort(key=ranks.get)


@pytest.fixture
def tmp_path(tmp_path):
    """A unique path: pytest reuses a deleted one, and MLflow caches its connections by path."""
    (directory := tmp_path / str(next(TMP_PATH_INDICES))).mkdir()
    yield directory
    # A cached trainer reads activations from this directory, which pytest now deletes.
    if training_job := sys.modules.get("ropml.study.training_job"):
        training_job._create_trainer.cache_clear()


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    """A directory for a module's large fixtures, which is deleted after the module's last test."""
    yield (directory := tmp_path_factory.mktemp("module"))
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def skip_unless_ci():
    """A function that skips a test for a missing prerequisite, or fails it in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="module")
def browser(skip_unless_ci):
    if not (chromium := shutil.which("chromium")):
        skip_unless_ci("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def shared(skip_unless_ci):
    """Real weights and public data, which the repository doesn't hold."""
    default = Path(__file__).parents[2] / "shared"
    directory = Path(os.environ.get("ROPML_SHARED", default)).resolve()
    if not (directory / "data").is_dir():
        skip_unless_ci(f"needs the real weights and public data: set ROPML_SHARED ({directory})")
    return directory


@pytest.fixture(scope="session")
def find_free_port():
    def find_free_port():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find_free_port


@pytest.fixture
def run_server(user):
    """A context manager that runs a module as the tests' user, and yields its HTTP address."""

    @contextmanager
    def run_server(*arguments, port, **options):
        server = user.start(*arguments, "--port", port, stdout=subprocess.DEVNULL, **options)
        try:
            while True:
                assert server.poll() is None
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            if server.poll() is None:
                for process in psutil.Process(server.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                server.kill()
                server.wait()

    return run_server


class User:
    """Runs commands with the installed wheel, outside the checkout."""

    def __init__(self, environment):
        self.environment = environment

    def start(self, module, *arguments, cwd, env=None, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.Popen(command, cwd=cwd, env=self.environment | (env or {}), **options)

    def run(self, module, *arguments, cwd, status=0, env=None):
        """Assert that the command exits with `status`, and return its stdout and stderr."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self.start(module, *arguments, cwd=cwd, env=env, **options)
        output, _ = process.communicate(timeout=1800)
        assert process.returncode == status, output
        return output

    def set_params(self, study, settings):
        yaml = YAML()
        params = yaml.load(study / "params.yaml")
        for name, value in settings.items():
            section, key = name.split(".")
            params[section][key] = value
        yaml.dump(params, study / "params.yaml")

    def run_git(self, study, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
        return subprocess.check_output(command, cwd=study, env=self.environment, text=True)


def install_wheel(site_directory):
    """Build a wheel of this checkout, and unpack it with `NETWORK_GUARD`."""
    wheel_directory = site_directory.with_name("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheel_directory]
    subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True)
    zipfile.ZipFile(next(wheel_directory.glob("*.whl"))).extractall(site_directory)
    (site_directory / "sitecustomize.py").write_text(NETWORK_GUARD)
    compileall.compile_dir(site_directory, quiet=1)  # as pip does
    # Numba validates a cached kernel by a hash of its source, so the checkout's can be reused.
    for path in CHECKOUT.glob("ropml/**/__pycache__/*.nb[ci]"):
        if (target_path := site_directory / path.relative_to(CHECKOUT)).parent.exists():
            shutil.copyfile(path, target_path)


@pytest.fixture(scope="session")
def user(tmp_path_factory):
    """A `User` with a new wheel of this checkout. Fails at teardown if a host was blocked."""
    home_directory, session_directory = (
        tmp_path_factory.mktemp("user"),
        tmp_path_factory.getbasetemp(),
    )
    if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share one installation
        session_directory = session_directory.parent
    site_directory = session_directory / "site"
    with FileLock(session_directory / "site.lock"):
        if not site_directory.exists():
            install_wheel(site_directory)
    log_path = home_directory / "blocked_hosts.log"
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_TR", "ROPML_"))}
    yield User(
        inherited
        | {
            "PYTHONPATH": str(site_directory),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "BLOCKED_HOSTS_LOG": str(log_path),
            "GIT_CONFIG_GLOBAL": os.devnull,  # no user.name or user.email
            "HF_HOME": str(home_directory / "hub"),
        }
    )
    assert not log_path.exists(), log_path.read_text()


@pytest.fixture(scope="session")
def run_stages():
    """A function that runs stages in this process, on the study in the working directory."""

    def run_stages(*names):
        for name in names:
            import_module(f"ropml.stages.{name}").run()

    return run_stages


def write_clinic(directory, infants, seed):
    """Write a synthetic cohort with SECRET in every identifier, and return its import options."""
    (directory / "SECRET photos").mkdir(parents=True)
    cohort = draw_cohort(SyntheticSettings(infants=infants, photographs=2, seed=seed))
    names = [f"SECRET-{seed}-{index}.png" for index in cohort.index]
    for name, row in zip(names, cohort.itertuples(), strict=True):
        photo = draw_retina(row.tortuosity, row.dilation, row.seed).photo[..., ::-1].copy()
        cv2.putText(photo, "SECRET", (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
        cv2.imwrite(str(directory / "SECRET photos" / name), photo)
    sheet = pd.DataFrame(
        {
            "image": names,
            "patient": f"SECRET-{seed}-" + cohort.patient,
            "eye": "OD",
            "visit": "2031-04-17",
            "camera": ["<b>old</b>", "=new"] * infants,
            "grader 1": cohort.label,
            "grader 2": cohort.label,
            "grader 3": cohort.label.where(cohort.index % 4 > 0, "pre-plus"),
        }
    )
    sheet.to_csv(directory / "SECRET.csv", index=False)
    vote_options = [part for n in "123" for part in ("--vote-column", f"grader {n}")]
    path_options = ["--images", directory / "SECRET photos", "--labels", directory / "SECRET.csv"]
    return [*path_options, *vote_options, "--keep", "camera"]


@pytest.fixture
def clinic():
    """The function `write_clinic`."""
    return write_clinic


@pytest.fixture(scope="session")
def finished(user, tmp_path_factory):
    """A small finished study's directory, and the output of its `ropml run`."""
    directory = tmp_path_factory.mktemp("clinic")
    options = write_clinic(directory, infants=21, seed=1)
    blurred_path = directory / "SECRET photos" / "SECRET-1-0.png"
    cv2.imwrite(str(blurred_path), cv2.GaussianBlur(cv2.imread(str(blurred_path)), (0, 0), 12))
    study = directory / "my study #1"
    quick_options = ["--weights", "random", "--profile", "quick", "--protocol", "holdout"]
    user.run("ropml", "init", study, *options, *quick_options, cwd=directory)
    user.set_params(study, SMALL_STUDY_PARAMS)
    user.run_git(study, "commit", "-qam", "Make it small")
    return study, user.run("ropml", "run", cwd=study)


@pytest.fixture
def study(finished):
    """The finished study's directory, which tests must not modify."""
    return finished[0]


@pytest.fixture
def copy(study, tmp_path):
    """A copy of the finished study at another path, which a test may modify."""

    def link_or_copy(source_path, target_path):
        relative_path = Path(source_path).relative_to(study)
        is_immutable = any(map(relative_path.is_relative_to, IMMUTABLE_DIRECTORIES))
        (os.link if is_immutable else shutil.copy2)(source_path, target_path)

    return shutil.copytree(study, tmp_path / "moved study", copy_function=link_or_copy)


@pytest.fixture
def read_report_table(study):
    """A function that reads a table of the finished study's report by name."""
    return lambda name: pd.read_csv(study / "report" / "tables" / f"{name}.csv", dtype={"id": str})


@pytest.fixture
def originals(study):
    """The finished study's private table of original file names and patients, indexed by id."""
    return pd.read_csv(study / ".ropml" / "originals.csv", dtype=str).set_index("id")
