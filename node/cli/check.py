"""`biasrecon check`: tries all that the node depends on."""

from node.checks import FAULTS, checks
from node.cli.common import Config
from node.cli.terminal import printable
from node.errors import NodeError
from node.settings.file import load_settings


def check(config: Config) -> None:
    """Try the configuration, database, disk, model, device and every DICOM peer."""
    settings = load_settings(config)
    print(f"ok    configuration: {config}")
    failed = []
    for name, attempt in checks(settings):
        try:
            line = f"ok    {name}: {attempt()}"
        except FAULTS as fault:
            failed.append(name)
            line = f"FAIL  {name}: {fault}"
        print(printable(line), flush=True)
    if failed:
        raise NodeError(f"failed: {', '.join(failed)}")
