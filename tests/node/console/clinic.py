"""One running node for the console's tests, and a client that is not a browser."""

import html
import re
from datetime import date, datetime
from itertools import count

import requests
from sqlalchemy import select

from adapters.scan import Identity, Protocol
from node.actions.accounts import Role, add_user
from node.records.tables import Event
from tests.node.running import Site
from tests.node.scans import tiny_scan
from tests.programs import free_port, require

PASSWORD = "a long password"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_numbers = count(1)


class Clinic(Site):
    """Has an account for each role, named after it. Protocols that start with `ai` get AI."""

    def __init__(self, folder, pacs, worklist, **keys):
        self.pacs, self.worklist = pacs, worklist
        address = {"host": worklist.host, "port": worklist.port, "ae_title": worklist.ae_title}
        own = {
            "console": {"port": free_port()},
            "worklist": address,
            "reconstruction": {"method": "sense"},
            "rules": [{"protocol": "ai*", "method": "biasrecon"}],
        }
        super().__init__(folder, pacs, **own | keys)
        self.url = self.settings.console.address

    def add_user(self, role, name=None):
        name = name or f"{role}{next(_numbers)}"
        add_user(self.database, name, Role(role), PASSWORD, "test")
        return name

    def order(self, name):
        """A new patient on today's worklist."""
        number = next(_numbers)
        born = date(1950 + number % 50, 1, 2)
        patient = Identity(f"P{number:04}", name, born, "F", accession=f"A{number:04}")
        self.worklist.orders.append((patient, datetime.now()))
        return patient

    def scan(self, state, patient=None, protocol=None, exam="", edit=lambda raw: raw, **more):
        """The record of a new scan once it is in `state`, with its protocol's name unique."""
        number = next(_numbers)
        named = Protocol(f"{protocol or 'scan'}-{number}-x", frame_of_reference_uid=exam)
        raw = tiny_scan(number, patient=patient or Identity(), protocol=named, **more)
        return self.deliver(edit(raw), state)

    def events(self, actor):
        with self.database.read() as session:
            return session.scalars(select(Event).where(Event.actor == actor)).all()


def launch_chromium(playwright):
    return playwright.chromium.launch(executable_path=require("chromium"), args=CHROMIUM_FLAGS)


def cut_short(raw):
    return raw.take(range(len(raw.heads) // 3))


def fields_of(page):
    """The hidden fields of a page's forms."""
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


class Client(requests.Session):
    def __init__(self, url, name=None, verify=True):
        super().__init__()
        self.url, self.trust_env, self.verify = url, False, verify
        if name:
            assert self.log_in(name).url == f"{url}/"

    def request(self, method, path, **more):
        return super().request(method, self.url + path, timeout=120, **more)

    def log_in(self, name, password=PASSWORD, **more):
        form = fields_of(self.get("/login")) | {"username": name, "password": password} | more
        return self.post("/login", form)

    def submit(self, path, **fields):
        """Posts with this login's token."""
        return self.post(path, {"csrf": fields_of(self.get("/account"))["csrf"]} | fields)

    @property
    def is_in(self):
        return self.get("/", allow_redirects=False).status_code == 200
