"""Who gets in, tried on every address with a plain HTTP client."""

import json
import re
import signal
import socket

import pytest

from node.console.app import ROUTES
from node.console.logins import FREE_GUESSES
from node.errors import NodeError
from tests.certificates import make_certificate
from tests.node.console.clinic import PASSWORD, Client, Clinic, cut_short, fields_of
from tests.node.running import HOST, Site, eventually
from tests.node.scans import tiny_scan
from tests.programs import free_port

FOR_OPERATORS = {"/act", "/removals", "/node/test", "/scans/{scan}/assign", "/scans/{scan}/orders"}
FOR_ADMINS = {"/accounts", "/node/alert"}


@pytest.fixture(scope="module")
def addresses(clinic):
    """Each route but the login's, as its method, its pattern and a real path."""
    scan = clinic.scan("delivered", clinic.order("Secretname^Ann"))
    values = {"scan": scan["id"], "row": "1", "rest": "anything"}
    return [
        (method, pattern, re.sub(r"{(\w+).*?}", lambda name: values[name[1]], pattern))
        for method, pattern, *_ in ROUTES
        if pattern != "/login"
    ]


def test_every_address_needs_a_login(clinic, addresses):
    client = Client(clinic.url)
    form = fields_of(client.get("/login"))
    for method, _, path in addresses:
        data = form if method == "POST" else None
        answer = client.request(method, path, data=data, allow_redirects=False)
        assert answer.status_code == 303 and answer.headers["Location"].startswith("/login"), path
        assert not answer.content


@pytest.mark.parametrize(
    ("role", "closed"),
    [("viewer", FOR_OPERATORS | FOR_ADMINS), ("operator", FOR_ADMINS), ("admin", set())],
)
def test_each_role_is_kept_from_what_is_not_its_own(clinic, addresses, role, closed):
    client = Client(clinic.url, role)
    answers = {
        (method, pattern): client.submit(path) if method == "POST" else client.get(path)
        for method, pattern, path in addresses
        if pattern not in ("/logout", "/account/password")
    }
    refused = {key for key, answer in answers.items() if answer.status_code == 403}
    assert refused == {key for key in answers if key[1] in closed}
    assert all(answer.status_code < 500 for answer in answers.values())


def test_only_an_admin_discards_data(clinic):
    scan = clinic.scan("incomplete", edit=cut_short)
    for role, status in (("operator", 403), ("admin", 200)):
        assert not clinic.record(scan["id"])["raw_removed_at"]
        client = Client(clinic.url, role)
        token = fields_of(client.get(f"/scans/{scan['id']}"))["scan"]
        answer = client.submit("/act", action="discard", scan=token, confirmed="yes")
        assert answer.status_code == status
    assert clinic.record(scan["id"])["raw_removed_at"]


def test_a_change_needs_the_token_of_this_very_login(clinic, addresses):
    client, other = Client(clinic.url, "admin"), Client(clinic.url, "admin")
    for method, _, path in addresses:
        for form in ({}, {"csrf": "é"}, fields_of(other.get("/account"))):
            assert method == "GET" or client.post(path, form).status_code == 403, path
    stranger = Client(clinic.url)
    answer = stranger.post("/login", {"username": "admin", "password": PASSWORD})
    assert answer.status_code == 403 and not stranger.is_in


def test_an_action_without_the_scans_version_does_nothing(clinic):
    scan, client = clinic.scan("held"), Client(clinic.url, "operator")
    for token in (scan["id"], f"{scan['id']}:"):
        answer = client.submit("/act", action="cancel", scan=token, confirmed="yes")
        assert "has changed since you looked" in answer.text
    typed = {"family": "Doe", "patient_id": "UNSEEN", "step": "confirm"}
    client.submit(f"/scans/{scan['id']}/assign", **typed)
    assert clinic.states()[scan["id"]] == "held"


@pytest.mark.parametrize("change", ["disable", "logout", "role"])
def test_a_change_of_the_account_ends_its_logins_at_once(clinic, change):
    name = clinic.add_user("operator")
    client = Client(clinic.url, name)
    assert clinic.run("user", change, name, *["--role", "viewer"] * (change == "role")).status == 0
    assert not client.is_in
    assert client.log_in(name).ok == (change != "disable")


def test_the_cookie_of_a_login_that_has_ended_is_worth_nothing(clinic):
    client, copy = Client(clinic.url, "viewer"), Client(clinic.url)
    [cookie] = client.cookies
    assert cookie.has_nonstandard_attr("httponly") and cookie.expires is None
    copy.cookies.update(client.cookies)
    assert copy.is_in
    client.submit("/logout")
    assert not copy.is_in and not client.is_in


def test_wrong_passwords_are_audited_and_then_slowed(clinic):
    name, client = clinic.add_user("viewer"), Client(clinic.url)
    unknown = client.log_in("my secret phrase", "wrong")
    answers = [client.log_in(name, "wrong") for _ in range(FREE_GUESSES["name"])]
    assert {answer.status_code for answer in [unknown, *answers]} == {401}
    assert all("The name or the password is wrong" in a.text for a in [unknown, *answers])
    assert client.log_in(name).status_code == 429 and not client.is_in
    assert [event.kind for event in clinic.events(name)] == ["login refused"] * len(answers)
    assert not clinic.events("my secret phrase")


@pytest.mark.parametrize("wanted", ["//localhost:1/", "/\\localhost:1", "http://localhost:1/"])
def test_a_login_never_leads_to_another_site(clinic, wanted):
    client = Client(clinic.url)
    form = fields_of(client.get("/login")) | {"username": "viewer", "password": PASSWORD}
    answer = client.post("/login", form | {"next": wanted}, allow_redirects=False)
    assert answer.headers["Location"] == "/"


def test_each_view_of_a_patient_is_audited_and_a_refresh_adds_only_what_is_new(clinic):
    name, held = clinic.add_user("viewer"), clinic.scan("held")
    client = Client(clinic.url, name)
    for _ in range(2):
        client.get("/", headers={"X-Refresh": "1"})
    later = clinic.scan("held")
    client.get("/", headers={"X-Refresh": "1"})
    client.get(f"/scans/{held['id']}")
    client.get("/export", params={"format": "csv", "protocol": held["protocol"]})
    login, first, second, viewed, exported = clinic.events(name)
    assert login.kind == "login" and held["id"] in json.loads(first.data)["scans"]
    assert json.loads(second.data)["scans"] == [later["id"]]
    assert (viewed.kind, viewed.scan_id) == ("viewed", held["id"])
    assert json.loads(exported.data) == {"what": "csv export", "scans": [held["id"]]}
    assert clinic.run("audit", "verify").status == 0


def test_answers_are_not_cached_or_framed_and_need_the_consoles_own_name(clinic):
    client = Client(clinic.url, "viewer")
    for answer in (client.get("/scans"), client.get("/nothing")):
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and answer.headers["Cache-Control"] == "no-store"
    assert client.get("/login", headers={"Host": "other.example"}).status_code == 400
    assert client.post("/login", {"username": "x" * 2**18}).status_code == 413


@pytest.mark.parametrize(
    "query",
    ["since=soon", "until=0001-01-01", "state=lost", "q=%00%ff", "before=%00", "page=²", "page=0"],
)
def test_a_faulty_query_is_no_fault_of_the_console(clinic, query):
    client = Client(clinic.url, "viewer")
    assert {client.get(f"{path}?{query}").status_code for path in ("/", "/scans")} <= {200, 400}


def test_any_address_but_loopback_needs_tls_and_a_list_of_peers(tmp_path):
    with pytest.raises(NodeError, match="need TLS"):
        Site(tmp_path, console={"host": "0.0.0.0", "allow": ["10.1.2.0/24"]})
    with pytest.raises(NodeError, match="allow must list"):
        Site(tmp_path, console={"host": "0.0.0.0", "tls": {"certificate": "console.pem"}})
    with pytest.raises(NodeError, match="must start with https"):
        Site(tmp_path, console={"url": "http://recon.example.org"})
    missing = Site(tmp_path, console={"tls": {"certificate": "console.pem"}})
    assert "FAIL  console: cannot load the TLS files" in missing.run("check").out


def test_a_console_that_is_blocked_frozen_or_killed_delays_no_scan(tmp_path, embedded_pacs):
    certificate, key = make_certificate(tmp_path, "console")
    port = free_port()
    console = {"port": port, "tls": {"certificate": certificate, "key": key}}
    site = Site(tmp_path / "site", embedded_pacs, console=console)
    client = Client(site.settings.console.address, verify=str(certificate))

    def problems():
        return json.loads(site.run("status", "--json").out)["problems"]

    with socket.create_server((HOST, port)) as squatter, site.inline() as node:
        site.deliver(tiny_scan(0))
        assert "console: cannot listen" in eventually(problems)[0]
        squatter.close()
        eventually(lambda: node.console.process)
        assert "There is no account yet" in client.get("/login").text
        assert [cookie.secure for cookie in client.cookies] == [True]

        for number, fault in enumerate((signal.SIGSTOP, signal.SIGKILL), 1):
            eventually(lambda: not node.console.problem)
            (process := node.console.process).send_signal(fault)
            site.deliver(tiny_scan(number))
            eventually(lambda old=process: node.console.process not in (old, None))
            assert client.get("/login").ok
        last = node.console.process
    assert last.poll() is not None


def test_every_page_answers_on_postgresql_empty_and_with_a_scan(tmp_path, postgres, clinic):
    site = Clinic(tmp_path, clinic.pacs, clinic.worklist, database=postgres.new_database())
    pages = ["/", "/scans", "/scans?q=%00", "/export?format=csv", "/node", "/models", "/account"]
    with site.inline():
        client = Client(site.url, site.add_user("admin").upper())
        assert [path for path in pages if not client.get(path).ok] == []
        older, scan = (site.scan("held", protocol="ai", slices=1) for _ in range(2))
        pages += [f"/scans/{scan['id']}{part}" for part in ("", "/assign", "/preview", "/report")]
        pages.append(f"/node/drift?scanner=MR1&protocol={scan['protocol']}")
        assert [path for path in pages if not client.get(path).ok] == []
        listed = client.get(f"/scans?before={scan['id']}").text
        assert older["protocol"] in listed and scan["protocol"] not in listed
        assert client.get("/scans/%00").status_code == 404
