import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("target", "cases"), [("wire", 400), ("header", 2000), ("assembly", 600)])
def test_damaged_input_gives_a_result_or_a_refusal(target, cases, pytestconfig):
    command = [sys.executable, "-m", "tests.adapters.mrd.fuzz", target, "--cases", str(cases)]
    run = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert run.returncode == 0, run.stdout + run.stderr
    assert min(map(int, re.findall(r"\d+", run.stdout)[:2])) > cases / 20
