import io
import unicodedata

import pytest
from sqlalchemy import select

from node.actions.accounts import find_user, is_password_of
from node.records.tables import Event
from tests.node.running import Site

PASSWORD = "grüne Wiese 7"


@pytest.fixture
def user(monkeypatch, tmp_path, database_url):
    site = Site(tmp_path, database=database_url)

    def run(*arguments, typed=None):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed or ""))
        return site.run("user", *arguments, *["--password-stdin"] * (typed is not None))

    def accepts(name, password):
        with site.database.read() as session:
            return is_password_of(find_user(session, name), password)

    run.site, run.accepts = site, accepts
    return run


def test_an_account_is_made_before_the_first_start_and_then_changed(user):
    assert user("add", "Åsa", "--role", "viewer", typed=f"\ufeff{PASSWORD}\r\n").status == 0
    assert user.accepts("åsa", unicodedata.normalize("NFD", PASSWORD))
    assert not user.accepts("Åsa", PASSWORD.upper()) and not user.accepts("nobody", PASSWORD)

    assert user("password", "Åsa", typed=" another one ").status == 0
    assert not user.accepts("Åsa", PASSWORD) and user.accepts("Åsa", " another one ")
    user("role", "Åsa", "--role", "admin")
    user("disable", "Åsa")
    assert user("list").out.splitlines()[1].split()[:3] == ["Åsa", "admin", "disabled"]
    assert not user.accepts("Åsa", " another one ")
    user("enable", "Åsa")
    assert user.accepts("Åsa", " another one ")

    with user.site.database.read() as session:
        assert find_user(session, "Åsa").password_hash.startswith("$argon2id$")
        events = session.scalars(select(Event)).all()
    assert len(events) == 5 and not any("argon" in e.data or "Wiese" in e.data for e in events)
    assert user.site.run("audit", "verify").status == 0


def test_a_faulty_account_is_refused_with_the_cause(user):
    user("add", "ada", "--role", "viewer", typed=PASSWORD)
    for name, typed, cause in [
        ("ADA", PASSWORD, "named ada already"),
        ("two words", PASSWORD, "no spaces"),
        ("node", PASSWORD, "the node itself"),
        ("grace", "short", "8 to 256 characters"),
        ("grace", "", "8 to 256 characters"),
        ("grace", "first line\nsecond line", "one line"),
        ("margarethe", "Margarethe", "the account's name"),
        ("grace", None, "--password-stdin"),
    ]:
        output = user("add", name, "--role", "admin", typed=typed)
        assert output.status == 1 and cause in output.err
    assert "no account named 'grace'" in user("disable", "grace").err
    assert len(user("list").out.splitlines()) == 2
