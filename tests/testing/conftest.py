"""Writing a kernel project, and running pytest on it."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from xml.etree import ElementTree

import pytest

from kernel_projects import python_environment


@dataclass
class Run:
    root: Path
    status: int
    output: str
    outcomes: dict
    messages: dict


@pytest.fixture(scope="session")
def write_project(tmp_path_factory):
    def write(files):
        root = tmp_path_factory.mktemp("project")
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(dedent(text).lstrip("\n"))
        return root

    return write


@pytest.fixture(scope="session")
def run_pytest():
    def run(root, *options, **variables):
        environment = python_environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        command = [sys.executable, "-m", "pytest", "-p", "shaderloom.testing.plugin"]
        done = subprocess.run(
            [*command, "--junitxml=junit.xml", *options],
            cwd=root,
            env=environment | variables,
            capture_output=True,
            text=True,
        )
        result = Run(root, done.returncode, done.stdout + done.stderr, {}, {})
        assert (root / "junit.xml").exists(), result.output
        for test in ElementTree.parse(root / "junit.xml").iter("testcase"):
            verdict = next(iter(test), None)
            result.outcomes[test.get("name")] = "passed" if verdict is None else verdict.tag
            result.messages[test.get("name")] = "" if verdict is None else verdict.text
        return result

    return run
