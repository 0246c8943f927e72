"""The manual builds, covers the public interface, and has examples that run."""

import doctest
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from html import unescape
from pathlib import Path

import click
import pandas as pd
import pytest

import ropml
from ropml.commands import cli
from ropml.commands.projects import PIPELINE_NAMES, load_project
from ropml.measures import CATALOGUE
from ropml.stages.params import SECTIONS

CHECKOUT = Path(__file__).parents[1]
DOCS_DIRECTORY = CHECKOUT / "docs"
PAGES = sorted(path.relative_to(DOCS_DIRECTORY).as_posix() for path in DOCS_DIRECTORY.rglob("*.md"))
# Their Python examples run in the tutorial's study.
STUDY_PAGES = ["how-to/predict.md", "how-to/python.md", "how-to/experiments.md"]
EXPORT_PAGE = "how-to/export.md"  # tests/export runs its example


def read_code_blocks(page, *languages):
    """Return the (language, source) pairs of the page's fenced blocks, in order."""
    text = (DOCS_DIRECTORY / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(language, source) for language, source in blocks if language in languages]


def read_python_source(page):
    return "\n".join(source for _, source in read_code_blocks(page, "python"))


def read_page_text(site_directory, page):
    html = (site_directory / page).read_text(encoding="utf-8")
    return unescape(re.sub(r"<[^>]*>", "", html))


def get_commands():
    """Return each click command by the words that follow `ropml`."""
    context = click.Context(cli)
    commands = {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    default_pipeline, *other_pipelines = PIPELINE_NAMES
    commands["init"] = load_project(default_pipeline).init
    return commands | {
        f"init --pipeline {name}": load_project(name).init for name in other_pipelines
    }


def get_option_names(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {name for option in options for name in option.opts}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The built manual. Strict mode fails on a broken link, anchor or docstring."""
    directory = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", directory]
    process = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.mark.xdist_group("manual")
class TestSite:
    def test_site_loads_nothing_from_other_hosts(self, site_directory):
        html_pattern = r"<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=.(?:https?:)?//[^>]*"
        css_pattern = r"(?:url\(|@import )['\"]?(?:https?:)?//\S*"
        paths = [*site_directory.rglob("*.html"), *site_directory.rglob("*.css")]
        assert len(paths) > len(PAGES)
        for path in paths:
            assert not re.findall(f"{html_pattern}|{css_pattern}", path.read_text(encoding="utf-8"))

    def test_cli_reference_lists_every_command_and_option(self, site_directory):
        sections = read_page_text(site_directory, "reference/cli.html").split("Usage:")[1:]
        options_by_command = {
            re.match(r"\s*ropml (.*?) \[OPTIONS", section)[1]: set(re.findall(r"--[\w-]+", section))
            for section in sections
        }
        assert options_by_command.keys() == get_commands().keys()
        for name, command in get_commands().items():
            assert get_option_names(command) <= options_by_command[name]

    def test_settings_reference_lists_every_study_setting(self, site_directory):
        text = read_page_text(site_directory, "reference/settings.html")
        for section_name, settings_class in SECTIONS.items():
            section = text.split(f"\n{section_name}:\n")[1].split("\n\n")[0]
            assert set(settings_class.model_fields) <= set(re.findall(r"(\w+):", section))

    def test_api_reference_lists_every_public_name(self, site_directory):
        html = (site_directory / "reference/api.html").read_text(encoding="utf-8")
        assert set(ropml.__all__) <= set(re.findall(r'id="ropml\.(\w+)"', html))
        assert "<blockquote>" not in html, "a doctest must be in an Examples section"

    def test_feature_catalogue_lists_every_feature(self, site_directory):
        words = read_page_text(site_directory, "reference/features.html").split()
        assert set(CATALOGUE) <= set(words)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_outside_the_site_resolve(name):
    text = (CHECKOUT / name).read_text(encoding="utf-8")
    targets = re.findall(r"\]\(([\w./-]+)[#)]", text)
    assert not [target for target in targets if not (CHECKOUT / target).exists()]


def test_architecture_page_matches_the_package():
    text = (DOCS_DIRECTORY / "architecture.md").read_text(encoding="utf-8")
    package_directory = CHECKOUT / "ropml"
    for module_path in re.findall(r"`([\w/]+\.py)`", text):
        assert (package_directory / module_path).exists()
    for init_path in package_directory.glob("*/__init__.py"):
        assert f"`{init_path.parent.name}`" in text


@pytest.mark.parametrize("page", ["../README.md", *PAGES])
def test_shell_examples_use_existing_commands_and_options(page):
    commands = get_commands()
    for _, source in read_code_blocks(page, "sh"):
        for line in re.findall(r"(?:^| )ropml (.*)", source.replace("\\\n", ""), re.MULTILINE):
            name, *arguments = shlex.split(line, comments=True)
            if pipeline_option := re.search(r" --pipeline \w+", line):
                name += pipeline_option[0]
            options = {argument for argument in arguments if argument.startswith("--")}
            assert options - {"--pipeline"} <= get_option_names(commands[name]), line


@pytest.mark.parametrize("name", sorted(set(ropml.__all__) - {"InputError", "load_study"}))
def test_docstring_example_passes(name):
    public_object = getattr(ropml, name)
    namespace = vars(inspect.getmodule(public_object)).copy()
    example = doctest.DocTestParser().get_doctest(public_object.__doc__, namespace, name, None, 0)
    failure_count, attempt_count = doctest.DocTestRunner().run(example)
    assert attempt_count and not failure_count


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if read_python_source(page) and page not in {"tutorial.md", EXPORT_PAGE, *STUDY_PAGES}
    ],
)
def test_python_examples_run_and_print_results(page, tmp_path, capsys):
    with chdir(tmp_path):
        exec(compile(read_python_source(page), page, "exec"), {})
    assert capsys.readouterr().out


def run_example(command, working_directory, environment):
    git_identity = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in (("NAME", "test"), ("EMAIL", "test@localhost"))
    }
    process = subprocess.run(
        command,
        cwd=working_directory,
        env=environment | git_identity,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, f"{command}\n{process.stdout}"
    assert "Running stage" not in process.stdout


@pytest.mark.xdist_group("study")
def test_tutorial_exports_the_table(user, copy, tmp_path):
    """Run every block, with the session's finished study in place of the untrained one."""
    working_directory = tutorial_directory = tmp_path / "tutorial"
    tutorial_directory.mkdir()
    for language, source in read_code_blocks("tutorial.md", "python", "sh"):
        if language == "python":
            run_example([sys.executable, "-c", source], working_directory, user.environment)
            continue
        for line in source.splitlines():
            if line.startswith("cd "):
                working_directory /= line.removeprefix("cd ")
                assert (working_directory / "data/source/grades.csv").exists()
                shutil.rmtree(working_directory)
                copy.rename(working_directory)
            else:
                run_example(["sh", "-c", line], working_directory, user.environment)

    table = pd.read_csv(tutorial_directory / "table1.csv", index_col=["cohort", "label"])
    assert table.shape == (6, 3)
    for cohort, report_name in [("Internal", "report"), ("External", "external")]:
        metrics = pd.read_csv(working_directory / report_name / "tables/evaluation.csv")
        auc = metrics.set_index(["metric", "label"]).loc[("auc", "plus"), ["value", "low", "high"]]
        assert table.loc[(cohort, "plus"), "auc"] == "{:.2f} ({:.2f} to {:.2f})".format(*auc)
    committed_files = subprocess.check_output(["git", "ls-files"], cwd=working_directory, text=True)
    assert "baseline.json" in committed_files and "external" not in committed_files

    for page in STUDY_PAGES:
        command = [sys.executable, "-c", read_python_source(page)]
        run_example(command, working_directory, user.environment)
