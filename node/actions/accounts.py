"""The console's accounts: making and changing them, and checking a password."""

import re
import secrets
import unicodedata
from enum import StrEnum
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from node.errors import NodeError
from node.records.database import Database
from node.records.events import record
from node.records.tables import User

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 256
_NAME = re.compile(r"\w[\w.@-]{0,63}")
_HASHER = PasswordHasher()


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: str) -> bool:
        roles = list(Role)
        return roles.index(self) >= roles.index(Role(other))


def add_user(database: Database, name: str, role: Role, password: str, actor: str) -> None:
    name = _normalized(name).strip()
    if not _NAME.fullmatch(name):
        raise NodeError("a name has 1 to 64 letters, digits or any of . _ @ -, and no spaces")
    if name.lower() == "node":
        raise NodeError("the audit keeps the name node for the node itself")
    password_hash = _hash_new(password, name)
    with database.write() as session:
        if other := find_user(session, name):
            raise NodeError(f"there is an account named {other.name} already")
        session.add(User(name=name, role=role, password_hash=password_hash))
        record(session, None, "user added", {"name": name, "role": role}, actor)


def set_password(database: Database, name: str, password: str, actor: str) -> None:
    _change(database, name, "user password", actor, password_hash=_hash_new(password, name))


def set_role(database: Database, name: str, role: Role, actor: str) -> None:
    _change(database, name, f"user made {role}", actor, role=role)


def disable_user(database: Database, name: str, actor: str) -> None:
    """The account is kept, so that nobody else ever has its name in the audit."""
    _change(database, name, "user disabled", actor, is_disabled=True)


def enable_user(database: Database, name: str, actor: str) -> None:
    _change(database, name, "user enabled", actor, is_disabled=False)


def end_logins(database: Database, name: str, actor: str) -> None:
    _change(database, name, "user logged out", actor)


def all_users(session: Session) -> list[User]:
    return list(session.scalars(select(User).order_by(func.lower(User.name))))


def find_user(session: Session, name: str) -> User | None:
    """Letter case does not count."""
    return session.scalar(select(User).where(func.lower(User.name) == func.lower(name_key(name))))


def name_key(name: str) -> str:
    """The same text for all spellings that name one account."""
    return _normalized(name).strip().lower()


def is_password_of(user: User | None, password: str) -> bool:
    """Takes as long for an unknown or disabled account, so that its time tells nothing."""
    try:
        _HASHER.verify(user.password_hash if user else _decoy(), _normalized(password))
    except VerificationError:
        return False
    return user is not None and not user.is_disabled


def _change(database: Database, name: str, event: str, actor: str, **values: object) -> None:
    """Any change ends the account's logins."""
    with database.write() as session:
        if (user := find_user(session, name)) is None:
            raise NodeError(f"there is no account named {name!r}")
        for column, value in values.items():
            setattr(user, column, value)
        user.revision += 1
        record(session, None, event, {"name": user.name}, actor)


def _hash_new(password: str, name: str) -> str:
    password = _normalized(password)
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise NodeError(f"a password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters")
    if not password.isprintable():
        raise NodeError("a password must be one line that can be typed into a browser")
    if name_key(password) == name_key(name):
        raise NodeError("the password must not be the account's name")
    return _HASHER.hash(password)


def _normalized(text: str) -> str:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", text)


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_hex())
