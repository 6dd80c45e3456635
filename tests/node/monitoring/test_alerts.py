import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller

from adapters.scan import Identity, Protocol
from node.actions.accounts import Role, add_user
from node.errors import NodeError
from node.monitoring import alerts
from node.monitoring.alerts import Alerter, Concern, Survey
from node.settings.console import Notification
from node.settings.file import Settings
from tests.node.console.clinic import PASSWORD, Client
from tests.node.running import HOST, Site, eventually
from tests.node.scans import tiny_scan
from tests.programs import free_port

AWAY = Concern("pacs is away", "pacs is back", is_outage=True)


def scans(*ids):
    return Concern(f"{len(ids)} scans", "no scans", frozenset(ids))


class Listener:
    """An alerter with the default delays, on a clock that the test moves."""

    def __init__(self, folder):
        self.folder, self.now, self.heard, self.is_there = folder, 0, [], True
        self.restart()

    def restart(self):
        entry, settings = Notification(url="json://host"), Settings(data_dir=self.folder)
        self.alerter = Alerter(entry, settings, self.hear, lambda: self.now)

    def hear(self, alert):
        self.heard += [alert.body] * self.is_there
        return self.is_there

    def during(self, seconds, *concerns, is_whole=True):
        self.heard = []
        for _ in range(seconds):
            self.alerter.look(Survey(list(concerns), is_whole))
            self.now += 1
        return self.heard


@pytest.fixture
def listener(tmp_path):
    return Listener(tmp_path)


def test_scans_are_told_together_once_and_again_when_none_is_left(listener):
    assert listener.during(5, scans("a")) == []
    assert listener.during(100, scans("a", "b")) == ["2 scans."]
    assert listener.during(400, scans("a", "b", "c")) == []
    assert listener.during(200, scans("a", "b", "c", "d")) == ["4 scans."]
    assert listener.during(2000, scans("d")) == []
    assert listener.during(2000) == ["no scans."]
    assert listener.during(20, scans("d")) == ["1 scans."]


def test_a_short_outage_or_a_short_recovery_is_no_news(listener):
    assert listener.during(50, AWAY) + listener.during(1) + listener.during(50, AWAY) == []
    assert listener.during(20, AWAY) == ["pacs is away."]
    assert listener.during(5) + listener.during(100, AWAY) == []
    assert listener.during(20, scans("a")) == ["1 scans.\npacs is back."]


def test_a_restart_neither_repeats_an_alert_nor_loses_its_end(listener):
    assert listener.during(20, scans("a")) == ["1 scans."]
    listener.restart()
    assert listener.during(2000, scans("a")) == []
    listener.restart()
    assert listener.during(20) == ["no scans."]


def test_an_alert_that_could_not_be_sent_comes_later(listener):
    listener.is_there = False
    listener.during(100, scans("a"))
    listener.restart()
    listener.during(100, scans("a"))
    listener.is_there = True
    assert listener.during(100, scans("a")) == ["1 scans."]


def test_nothing_is_called_over_while_it_cannot_be_known(listener):
    unhealthy = Concern("unhealthy", alerts.HEALTHY_AGAIN)
    listener.during(20, scans("a"))
    assert listener.during(100, unhealthy, is_whole=False) == ["unhealthy."]
    listener.restart()
    assert listener.during(25, scans("a")) + listener.during(50, scans("a"), unhealthy) == []


@pytest.fixture
def mails():
    received = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mail = message_from_bytes(envelope.content, policy=policy.default)
            received.append(f"{mail['Subject']}\n{mail.get_body(['plain']).get_content()}")
            return "250 OK"

    server = Controller(Mailbox(), HOST, free_port(), ready_timeout=60)
    server.start()
    yield f"mailto://{HOST}:{server.port}?from=node@example.org&to=mr@example.org", received
    server.stop()


@pytest.fixture
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(f"{posted['title']}\n{posted['message']}")
            self.send_response(200)
            self.end_headers()

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://{HOST}:{server.server_port}/hook-secret", received
        server.shutdown()


def test_mail_and_a_webhook_hear_of_each_concern_and_of_no_patient(
    tmp_path, embedded_pacs, mails, webhook, monkeypatch
):
    monkeypatch.setattr(alerts, "WARM_UP_S", 0)
    recipients = [{"url": url, "gather_s": 0, "outage_s": 0} for url, _ in (mails, webhook)]
    console = {"port": free_port(), "url": "http://localhost:8000"}
    site = Site(tmp_path / "site", embedded_pacs, notifications=recipients, console=console)
    [pacs] = site.keys["destinations"]

    def both_hear(words):
        eventually(lambda: all(words in "".join(heard) for _, heard in (mails, webhook)))

    site.configure(destinations=[pacs | {"port": free_port()}])
    with site.inline():
        nameless = tiny_scan(patient=Identity("", "Zyxwell"), protocol=Protocol("Zyxwell's head"))
        held = site.deliver(nameless, "held")
        both_hear("BiasRecon: 1 scan needs a person")
        sent = site.send(tiny_scan(1))
        both_hear("The destination pacs is away")
    site.run("scan", "cancel", held["id"])
    site.configure(destinations=[pacs], storage={"min_free_gb": 1e9})
    with site.inline():
        both_hear("The node is unhealthy: the disk is low")
        both_hear("No scan needs a person any longer")
    site.configure(storage={"min_free_gb": 0})
    with site.inline():
        site.wait(sent, "delivered")
        both_hear("The node is healthy again")
        both_hear("Nothing is stuck for the destination pacs")
        add_user(site.database, "ada", Role.ADMIN, PASSWORD, "test")
        admin = Client(f"http://{HOST}:{console['port']}", "ada")
        assert admin.submit("/node/alert").text.count("Sent a test") == 2
        both_hear("BiasRecon: A test")
    for message in mails[1] + webhook[1]:
        assert "http://localhost:8000" in message
        assert "Zyxwell" not in message and "MRN" not in message
    assert b"hook-secret" not in b"".join(f.read_bytes() for f in site.data.glob("a*"))


def test_a_faulty_url_is_named_without_its_password(tmp_path):
    site = Site(tmp_path, notifications=[{"url": "pigeon://me:hunter2@roof"}])
    with pytest.raises(NodeError, match=r"notifications\[1\].url") as error, site.inline():
        pass
    checked = site.run("check").out
    assert "FAIL  alerts" in checked and "hunter2" not in checked + str(error.value)
