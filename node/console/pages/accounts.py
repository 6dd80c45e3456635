"""Logging in and out, one's own password, and an admin's list of accounts."""

import logging
import math
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import Response

from node.actions import accounts
from node.actions.accounts import Role
from node.console.visit import Visit
from node.errors import DatabaseError, NodeError
from node.records.events import record
from node.records.tables import User

log = logging.getLogger(__name__)

_CHANGES = {
    "disable": (accounts.disable_user, "is disabled"),
    "enable": (accounts.enable_user, "is enabled"),
    "logout": (accounts.end_logins, "is logged out"),
}


def login_form(visit: Visit, status: int = HTTPStatus.OK, problem: str = "") -> Response:
    if not problem and visit.find_login():
        return visit.redirect(visit.next_path())
    with visit.database.read() as session:
        has_accounts = bool(accounts.all_users(session))
    return visit.page(
        "login.html",
        status,
        problem=problem,
        name=visit.text("username"),
        next=visit.next_path(),
        has_accounts=has_accounts,
        has_ended=bool(visit.request.session.get("login")),
    )


def log_in(visit: Visit) -> Response:
    if not visit.has_form_token():
        return login_form(visit, HTTPStatus.FORBIDDEN, "This page was out of date. Try again.")
    try:
        user = _check_password(visit, visit.text("username"))
    except HTTPException as refusal:
        return login_form(visit, refusal.status_code, refusal.detail)
    visit.renew_session(visit.context.logins.begin(user))
    _note(visit, "login", user.name)
    return visit.redirect(visit.next_path())


def log_out(visit: Visit) -> Response:
    visit.context.logins.end(visit.login)
    _note(visit, "logout", visit.login.name)
    visit.renew_session()
    return visit.redirect("/login")


def show(visit: Visit) -> Response:
    with visit.database.read() as session:
        users = accounts.all_users(session) if visit.login.role.includes(Role.ADMIN) else []
    return visit.page("account.html", users=users, min_length=accounts.MIN_PASSWORD_LENGTH)


def change_password(visit: Visit) -> Response:
    name, new = visit.login.name, str(visit.fields.get("new", ""))
    try:
        _check_password(visit, name)
        if new != visit.fields.get("again"):
            raise NodeError("the two new passwords differ")
        accounts.set_password(visit.database, name, new, name)
    except HTTPException as refusal:
        visit.tell(refusal.detail, "bad")
    except NodeError as error:
        visit.tell(str(error), "bad")
    else:
        visit.login.revision += 1
        visit.tell("Your password is changed, and your other logins have ended")
    return visit.redirect("/account")


def change_other(visit: Visit) -> Response:
    name = visit.text("name")
    if visit.text("change") not in _CHANGES:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "there is no such change")
    change, outcome = _CHANGES[visit.text("change")]
    change(visit.database, name, visit.login.name)
    visit.tell(f"The account {name} {outcome}")
    return visit.redirect("/account")


def _check_password(visit: Visit, name: str) -> User:
    guesses = visit.context.guesses
    with visit.database.read() as session:
        user = accounts.find_user(session, name)
    with guesses.turn:
        if wait := math.ceil(guesses.wait_s(name, visit.address)):
            cause = f"Too many wrong passwords. Try again in {wait} s."
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, cause)
        if accounts.is_password_of(user, str(visit.fields.get("password", ""))):
            assert user
            guesses.note_right(name, visit.address)
            return user
        guesses.note_wrong(name, visit.address)
    # An unknown name may be a password in the wrong field, so it is not kept.
    _note(visit, "login refused", user.name if user else "unknown")
    raise HTTPException(HTTPStatus.UNAUTHORIZED, "The name or the password is wrong.")


def _note(visit: Visit, kind: str, name: str) -> None:
    """A full disk must not lock people out of the page that tells them of it."""
    try:
        with visit.database.write() as session:
            record(session, None, kind, {"address": visit.address}, name)
    except DatabaseError as error:
        log.error("%s of %s is not in the audit: %s", kind, name, error)
