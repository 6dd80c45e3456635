"""A node on a tiny disk of its own, which fills up. It runs in a mount namespace."""

import logging
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from adapters.mrd.io.client import SendError
from adapters.pacs.embedded import EmbeddedPacs
from node.service import Service
from tests.node.running import InlineWorker, Site, eventually, uids_in, uids_of
from tests.node.scans import tiny_scan


class FillingWorker(InlineWorker):
    """Fills the disk just before its first job."""

    outcomes = ()

    def run(self, *arguments):
        if not self.outcomes:
            fill(self.settings.data_dir / "filler")
        self.outcomes += (super().run(*arguments),)
        return self.outcomes[-1]


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


def main(folder, disk):
    logging.basicConfig()
    with EmbeddedPacs(folder / "pacs") as pacs:
        site = Site(folder / "site", pacs, data_dir=disk / "data")
        worker = FillingWorker(site.settings)
        with Service(site.settings, worker):
            acknowledged = site.send(tiny_scan(0))
            eventually(lambda: worker.outcomes)
            assert worker.outcomes[0].reason == "the disk is full"
            with pytest.raises(SendError, match="No space"):
                site.send(tiny_scan(1))
            (site.data / "filler").unlink()
            records = [site.wait(acknowledged, "delivered")]

            (site.data / "spare").write_bytes(bytes(3_000_000))
            with pytest.raises(SendError, match="No space"):  # It fills in mid-stream.
                site.send(tiny_scan(2, slices=64, size=128))
            (site.data / "spare").unlink()
            [cut] = eventually(lambda: set(site.states()) - {acknowledged})
            site.wait(cut, "incomplete")
            records.append(site.deliver(tiny_scan(1)))
        assert uids_in(pacs) == set.union(*map(uids_of, records))
        assert site.run("audit", "verify").status == 0


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
