import os
import re
import subprocess
import sys

import pytest

from c_binding import header_folders
from kernel_projects import python_environment, write_project
from manuals import blocks, read_page


@pytest.mark.exhaustive
def test_the_first_example(tmp_path):
    text = read_page("c-runtime.md")
    write_project(
        tmp_path, dict(re.findall(r"^`([\w.]+)`\n\n```\w+\n(.*?)^```", text, re.M | re.S))
    )
    commands = 'python() { "$PYTHON" "$@"; }; shaderloom() { python -m shaderloom "$@"; }\n'
    env = python_environment() | {
        "PYTHON": sys.executable,
        "CPATH": os.pathsep.join(header_folders()),
    }
    script = ["bash", "-ec", commands + blocks(text, "sh")[0]]
    done = subprocess.run(script, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == "5 25\n", done.stderr
