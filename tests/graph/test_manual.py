"""The examples of docs/graphs.md run, and print what their comments say."""

import re
from pathlib import Path


def test_the_examples(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/graphs.md").read_text(encoding="utf-8")
    code = "".join(block.split("```")[0] for block in manual.split("```python\n")[1:])
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", code)
