"""Reads and runs the examples of a page under docs/."""

import re
from pathlib import Path


def read_page(page):
    return (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def promised_output(code):
    """The comment after each `print`."""
    return re.findall(r"print\(.*\)  # (.*)", code)


def run_example(code, capsys):
    """Run code, which must print what its comments say, and return its variables."""
    capsys.readouterr()
    exec(code, variables := {})
    assert capsys.readouterr().out.splitlines() == promised_output(code)
    return variables


def assert_examples_run(page, capsys):
    """Run a page's Python blocks as one script."""
    code = "".join(blocks(read_page(page), "python"))
    assert code
    return run_example(code, capsys)
