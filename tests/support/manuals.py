"""Runs the examples of a page under docs/."""

import re
from pathlib import Path


def assert_examples_run(page, capsys):
    """Run the Python blocks as one script, which must print what their comments say."""
    manual = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    code = "".join(block.split("```")[0] for block in manual.split("```python\n")[1:])
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", code)
