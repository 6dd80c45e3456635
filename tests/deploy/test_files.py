"""The files in deploy/, as far as they can be checked without a container engine."""

import os
import re
import subprocess
import sys
import tomllib
from ipaddress import ip_network
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from node.settings.file import fill_template, load_settings
from tests.programs import require

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PASSWORDS = {"POSTGRES_PASSWORD": "first", "ORTHANC_PASSWORD": "second"}


def compose_config(passwords, *files):
    command = [require("docker-compose"), "--profile", "dask"]
    for name in ("compose.yaml", *files):
        command += ["--file", DEPLOY / name]
    environment = {"PATH": os.environ["PATH"], **passwords}
    return subprocess.run([*command, "config"], env=environment, capture_output=True, text=True)


def test_the_example_is_what_init_writes():
    settings = load_settings(DEPLOY / "biasrecon.toml")
    assert (DEPLOY / "biasrecon.toml").read_text() == fill_template(
        data_dir=settings.data_dir,
        watch=settings.watch.path,
        mrd_port=9002,
        console_port=9080,
        host="127.0.0.1",
        port=4242,
        ae_title="ORTHANC",
    )


@pytest.mark.parametrize("files", [(), ("compose.cuda.yaml",)])
def test_compose_publishes_only_on_loopback_and_fits_its_node(files):
    run = compose_config(PASSWORDS, *files)
    assert run.returncode == 0, run.stderr
    project = yaml.safe_load(run.stdout)
    services = project["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 2 and all("127.0.0.1" in str(port) for port in ports)

    settings = load_settings(DEPLOY / "compose.toml")
    [network] = project["networks"]["default"]["ipam"]["config"]
    assert settings.listener.allow == settings.dicom.allow == (ip_network(network["subnet"]),)
    assert settings.destinations[0].host in services
    callback = services["orthanc"]["environment"]["ORTHANC__DICOM_MODALITIES"]
    assert f'["{settings.dicom.ae_title}", "node", {settings.dicom.port}]' in callback


def test_compose_publishes_the_console_that_its_settings_offer(tmp_path):
    run = compose_config(PASSWORDS, "compose.console.yaml")
    assert run.returncode == 0, run.stderr
    node = yaml.safe_load(run.stdout)["services"]["node"]
    config = tmp_path / "compose.toml"
    config.write_text(re.sub(r"(?m)^#(?! )", "", (DEPLOY / config.name).read_text()))
    console = load_settings(config).console
    assert all("127.0.0.1" in str(port) for port in node["ports"])
    assert str(console.port) in str(node["ports"])
    assert str(console.tls.certificate) in str(node["volumes"])


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(missing):
    run = compose_config(PASSWORDS | {missing: ""})
    assert run.returncode and f"set {missing}" in run.stderr


def test_systemd_takes_the_unit_and_finds_it_hardened(tmp_path):
    analyze, unit = require("systemd-analyze"), tmp_path / "biasrecon.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/biasrecon/bin", str(Path(sys.executable).parent)))
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
    subprocess.run([analyze, "security", "--offline=true", "--threshold=25", unit], check=True)


def test_the_lock_pins_every_dependency_within_its_bounds():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
