"""Who is logged in, and who must wait before the next guess. A restart ends all logins."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from node.actions.accounts import Role, name_key
from node.records.tables import User

MAX_LOGIN_S = 12 * 3600
FREE_GUESSES = {"name": 5, "address": 30}
MAX_WAIT_S = 300
_FORGET_GUESSES_S = 3600

Clock = Callable[[], float]


@dataclass(frozen=True)
class Notice:
    """A line at the top of the next page. `tone` is good, warn or bad."""

    text: str
    tone: str = "good"


@dataclass
class Login:
    """One browser's login.

    Attributes:
        revision: That of the account. A later change of the account ends the login.
        shown: The scans whose view is in the audit already, so that a refresh adds only new ones.
    """

    name: str
    role: Role
    revision: int
    began: float
    last_used: float
    token: str = field(default_factory=secrets.token_urlsafe)
    notices: list[Notice] = field(default_factory=list)
    shown: set[str] = field(default_factory=set)


class Logins:
    def __init__(self, idle_s: float, clock: Clock = time.time) -> None:
        self._idle_s, self._clock = idle_s, clock
        self._by_token: dict[str, Login] = {}

    def begin(self, user: User) -> Login:
        for token in list(self._by_token):
            self.find(token, is_use=False)
        now = self._clock()
        login = Login(user.name, Role(user.role), user.revision, now, now)
        self._by_token[login.token] = login
        return login

    def find(self, token: str, is_use: bool) -> Login | None:
        """The login, unless it has expired. Only use by a person keeps it from going idle."""
        login, now = self._by_token.get(token), self._clock()
        if login and (now - login.last_used > self._idle_s or now - login.began > MAX_LOGIN_S):
            self.end(login)
            return None
        if login and is_use:
            login.last_used = now
        return login

    def end(self, login: Login) -> None:
        self._by_token.pop(login.token, None)


class Guesses:
    """After a few wrong passwords for a name or from an address, each doubles the wait.

    Attributes:
        turn: Held from `wait_s` until the outcome is noted, so parallel guesses gain nothing.
    """

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.turn = threading.Lock()
        self._clock = clock
        self._wrong: dict[tuple[str, str], tuple[int, float]] = {}

    def wait_s(self, name: str, address: str) -> float:
        now = self._clock()
        self._wrong = {
            key: (count, last)
            for key, (count, last) in self._wrong.items()
            if now - last < _FORGET_GUESSES_S
        }
        waits = [0.0]
        for key in _keys(name, address):
            count, last = self._wrong.get(key, (0, now))
            if (excess := count - FREE_GUESSES[key[0]]) >= 0:
                waits.append(last + min(5 * 2**excess, MAX_WAIT_S) - now)
        return max(waits)

    def note_wrong(self, name: str, address: str) -> None:
        for key in _keys(name, address):
            count, _ = self._wrong.get(key, (0, 0))
            self._wrong[key] = count + 1, self._clock()

    def note_right(self, name: str, address: str) -> None:
        """Takes back the slips at this name, but not the guesses at others from this address."""
        by_name, by_address = _keys(name, address)
        slips, _ = self._wrong.pop(by_name, (0, 0))
        if by_address in self._wrong:
            count, last = self._wrong[by_address]
            self._wrong[by_address] = max(0, count - slips), last


def _keys(name: str, address: str) -> list[tuple[str, str]]:
    return [("name", name_key(name)[:64]), ("address", address)]
