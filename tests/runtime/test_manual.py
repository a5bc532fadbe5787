import re
from argparse import Namespace
from pathlib import Path

from shaderloom.build import build_project
from shaderloom.cli import new

MANUAL = Path(__file__).parents[2] / "docs" / "runtime.md"


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    new.run(Namespace(name=str(tmp_path)))
    build_project(tmp_path, tmp_path / "build")
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    exec(compile(code, str(MANUAL), "exec"), {})
    promised = re.findall(r"print\(.*  # (.*)", code)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised
