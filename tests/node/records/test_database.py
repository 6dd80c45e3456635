import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, func, select, text

from node.audit.verify import chain_faults
from node.errors import NodeError
from node.records.columns import Base
from node.records.database import REVISION, Database
from node.records.events import move, record
from node.records.states import DELIVERY_MOVES, IDENTITY_MOVES, MOVES, State
from node.records.tables import Delivery, Event, Scan, ScanIdentity
from node.settings.file import Settings


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(data_dir=tmp_path, database=database_url)


@pytest.fixture
def database(settings):
    database = Database(settings, create=True)
    yield database
    database.close()


def test_the_migrations_make_the_tables_of_the_models(database):
    with database.read() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Base.metadata) == []
        assert context.get_current_revision() == REVISION


def test_a_command_makes_no_database_and_opens_no_newer_one(settings, database):
    with pytest.raises(NodeError, match="biasrecon serve"), Database(settings).read():
        pass
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(NodeError, match="format 9999"), Database(settings, create=True).read():
        pass


def test_only_the_tables_moves_are_made_and_each_is_an_event(database):
    with database.write() as session:
        for old, new in itertools.permutations(State, 2):
            session.add(scan := Scan(id=f"{old}-{new}", state=old))
            if new in MOVES[old]:
                move(session, scan, new, "why", "someone")
                assert scan.state == new
            else:
                with pytest.raises(NodeError, match=f"is {old}, so it cannot become {new}"):
                    move(session, scan, new, "why")
        moved = set(session.scalars(select(Event.scan_id).filter_by(kind="state", actor="someone")))
    assert moved == {f"{old}-{new}" for old in MOVES for new in MOVES[old]}


def test_a_move_and_its_event_stand_or_fall_together(database):
    with database.write() as session:
        session.add(Scan(id="s", state=State.QUEUED))
    with pytest.raises(ZeroDivisionError), database.write() as session:
        move(session, session.get(Scan, "s"), State.RECONSTRUCTING)
        session.flush()
        raise ZeroDivisionError
    with database.read() as session:
        assert session.get(Scan, "s").state == State.QUEUED
        assert not session.scalars(select(Event)).all()


def test_separate_writers_make_one_chain(settings, database):
    def write(name):
        own = Database(settings, create=True)
        for count in range(10):
            with own.write() as session:
                record(session, None, "test", {"count": count}, name)
        own.close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "abcd"))
    with database.read() as session:
        assert session.scalar(select(func.count(Event.number))) == 40
        assert list(chain_faults(session, [])) == []


@pytest.mark.parametrize("change", ["UPDATE events SET actor = 'x'", "DELETE FROM events"])
def test_events_are_append_only(database, change):
    with database.write() as session:
        record(session, None, "test")
    with pytest.raises(exc.IntegrityError, match="append-only"), database.write() as session:
        session.execute(text(change))


def test_any_text_can_be_stored(database):
    with database.write() as session:
        session.add(scan := Scan(id="s", state=State.QUEUED, source="caf\udce9\0.h5"))
        move(session, scan, State.REJECTED, "bad \0 name \udce9", "José\udce9")
    with database.read() as session:
        assert session.get(Scan, "s").source == "caf\\udce9\\x00.h5"
        assert list(chain_faults(session, [])) == []


def test_a_delivery_and_an_identity_make_only_the_moves_of_their_tables():
    for table, column, moves in (
        (Delivery, "state", DELIVERY_MOVES),
        (ScanIdentity, "status", IDENTITY_MOVES),
    ):
        for old, new in itertools.permutations(moves, 2):
            with nullcontext() if new in moves[old] else pytest.raises(ValueError, match="no move"):
                setattr(table(**{column: old}), column, new)
    assert not DELIVERY_MOVES["cancelled"]
