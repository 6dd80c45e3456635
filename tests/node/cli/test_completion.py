import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import require

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def bash(script, home):
    command = [require("bash"), "-c", script]
    return subprocess.check_output(command, env={"PATH": PATH, "HOME": home}, text=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    bash("biasrecon --install-completion; true", folder)
    return folder


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("in", ["init", "inspect"]),
        ("audit re", ["report", "replay"]),
        ("scan reprocess 1 --method bias", ["biasrecon", "biasrecon-paper"]),
        ("init --ae", ["--ae-title"]),
    ],
)
def test_bash_completes_commands_options_and_values(home, typed, offered):
    words = ["biasrecon", *typed.split()]
    script = f"""
        source ~/.bashrc
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _biasrecon_completion biasrecon
        echo "${{COMPREPLY[@]}}"
    """
    assert sorted(bash(script, home).split()) == sorted(offered)
