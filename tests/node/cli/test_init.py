import re
import tomllib
from pathlib import Path

import pytest

from node.settings.file import Settings, load_settings
from tests.node.commands import biasrecon


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_defaults_are_closed_and_lie_beside_the_file(tmp_path):
    Path("site").mkdir()
    assert biasrecon("init", "--config", "site/node.toml").status == 0
    settings = load_settings(Path("site/node.toml"))
    assert settings.data_dir == tmp_path / "site/biasrecon-data"
    assert settings.watch.path == tmp_path / "site/raw-export" and settings.watch.path.is_dir()
    assert settings.listener.host == "127.0.0.1" and not settings.scanners
    [pacs] = settings.destinations
    assert (pacs.host, pacs.port, pacs.ae_title) == ("127.0.0.1", 4242, "ORTHANC")


@pytest.mark.parametrize("name", ['a"\nport = 1', "back\\slash", "$host ü 🧲"])
def test_typed_text_stays_text_and_paths_start_at_the_working_folder(tmp_path, name):
    Path("site").mkdir()
    assert biasrecon("init", "-c", "site/node.toml", "--watch", name, "--host", name).status == 0
    settings = load_settings(Path("site/node.toml"))
    assert (settings.watch.path, settings.destinations[0].host) == (tmp_path / name, name)


def test_nothing_is_overwritten():
    Path("biasrecon.toml").write_text("mine")
    output = biasrecon("init")
    assert output.status == 1 and "exists already" in output.err
    assert Path("biasrecon.toml").read_text() == "mine"


def test_a_faulty_value_leaves_no_file(tmp_path):
    output = biasrecon("init", "--ae-title", "LONGER_THAN_SIXTEEN")
    assert output.status == 1 and "1 to 16" in output.err
    assert not list(tmp_path.iterdir())


def test_the_commented_keys_work_once_switched_on():
    biasrecon("init")
    settings = Settings(
        **tomllib.loads(
            re.sub(r"(?m)^#(?=\S)", "", Path("biasrecon.toml").read_text("utf-8")),
        )
    )
    assert settings.database and settings.worklist and settings.destinations[0].commitment
    assert not settings.scanners[0].orientation_verified
