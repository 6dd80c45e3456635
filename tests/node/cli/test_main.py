import os
import subprocess
import sys

import pytest

from node.cli import COMMANDS
from tests.node.commands import biasrecon


def test_help_lists_every_command_and_loads_nothing_heavy():
    script = """
import atexit, sys
from node.cli import main
atexit.register(lambda: print("loaded:", {"numpy", "sqlalchemy", "pydantic"} & set(sys.modules)))
main(["--help"])
"""
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(name in out for name in COMMANDS) and "loaded: set()" in out


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    output = biasrecon(name, "--help")
    assert output.status == 0 and "Usage" in output.out


def test_exit_statuses(tmp_path, monkeypatch):
    assert biasrecon("--version").out.startswith("biasrecon 0.")
    assert biasrecon("nonsense").status == biasrecon("audit", "list").status == 2
    config = tmp_path / "node.toml"
    monkeypatch.setenv("BIASRECON_CONFIG", str(config))
    assert biasrecon("audit", "list") == (1, "", f"error: {config}: No such file or directory\n")
    config.write_text('data_dir = "data"')
    for command in (["audit", "list"], ["status"], ["scan", "retry", "1"]):
        output = biasrecon(*command)
        assert output.status == 1 and "no node has run" in output.err
    assert not (tmp_path / "data").exists()


def test_a_terminal_without_unicode_gets_escapes(tmp_path):
    command = [sys.executable, "-c", "from node.cli import main; main()", "init", "-c", "δ.toml"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u03b4.toml" in subprocess.check_output(command, cwd=tmp_path, env=ascii_only)
