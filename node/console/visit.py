"""One request: who makes it, whether they may, and the ways to answer it."""

import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlencode

from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from node.actions.accounts import Role, find_user
from node.actions.guards import Operator
from node.console.logins import Guesses, Login, Logins, Notice
from node.console.wording import TEMPLATES, sentence
from node.errors import DatabaseError, NodeError
from node.monitoring.alerts import work_for_people
from node.records.columns import storable
from node.records.database import Database
from node.records.events import record
from node.records.tables import Scan
from node.settings.file import Settings
from node.stage import describe_for_log

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """What all requests share."""

    settings: Settings
    database: Database
    logins: Logins
    guesses: Guesses = field(default_factory=Guesses)


class Visit:
    """`fields` are those of the posted form, or else of the query."""

    def __init__(self, context: Context, request: Request, fields: ImmutableMultiDict) -> None:
        self.context, self.request, self.fields = context, request, fields
        self.settings, self.database = context.settings, context.database
        self.is_refresh = "x-refresh" in request.headers
        self.address = request.client.host if request.client else ""
        self._login: Login | None = None

    @property
    def login(self) -> Login:
        assert self._login
        return self._login

    @property
    def operator(self) -> Operator:
        return Operator(self.settings, self.database, self.login.name)

    def text(self, name: str) -> str:
        return storable(str(self.fields.get(name, "")).strip())

    def tell(self, text: str, tone: str = "good") -> None:
        self.login.notices.append(Notice(sentence(text), tone))

    def page(self, template: str, status: int = HTTPStatus.OK, /, **values: object) -> Response:
        notices: list[Notice] = []
        if self._login and not self.is_refresh:
            notices, self._login.notices = self._login.notices, []
        frame = {
            "login": self._login,
            "notices": notices,
            "csrf": self.request.session.get("csrf") or self.renew_session(),
            "here": self.here,
            "waiting": self._count_waiting() if self._login else 0,
        }
        return HTMLResponse(TEMPLATES.get_template(template).render(frame | values), status)

    def part(self, template: str, **values: object) -> Response:
        return HTMLResponse(TEMPLATES.get_template(template).render(values))

    @property
    def here(self) -> str:
        url = self.request.url
        return f"{url.path}?{url.query}" if url.query else url.path

    def next_path(self) -> str:
        """Where the form wants to go on, if that is a page of this console."""
        path = self.text("next")
        is_ours = path.startswith("/") and not path.startswith("//") and "\\" not in path
        return path if is_ours and path.isprintable() else "/"

    def redirect(self, path: str) -> Response:
        return RedirectResponse(path, HTTPStatus.SEE_OTHER)

    def download(self, content: bytes, name: str, media_type: str) -> Response:
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, headers=headers, media_type=media_type)

    def scan(self, session: Session) -> Scan:
        """The scan that the address names."""
        if scan := session.get(Scan, storable(self.request.path_params["scan"])):
            return scan
        raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such scan")

    def renew_session(self, login: Login | None = None) -> str:
        """Starts a cookie that shares nothing with the last. Returns its token for forms."""
        self._login = login
        self.request.session.clear()
        self.request.session.update(csrf=secrets.token_urlsafe(), login=login and login.token)
        return str(self.request.session["csrf"])

    def audit(self, kind: str, data: Mapping[str, object], scan_id: str | None = None) -> None:
        with self.database.write() as session:
            record(session, scan_id, kind, data, self.login.name)

    def audit_view(self, scan_id: str, what: str) -> None:
        """Call it before a scan's patient is shown. What cannot be audited is not shown."""
        if not self.is_refresh or scan_id not in self.login.shown:
            self.audit("viewed", {"what": what}, scan_id)
            self.login.shown.add(scan_id)

    def audit_first_view(self, scan_id: str, what: str) -> None:
        """For a part of a page, which is an event only if it is fetched without that page."""
        if scan_id not in self.login.shown:
            self.audit_view(scan_id, what)

    def audit_list(self, scan_ids: Iterable[str], what: str) -> None:
        """As `audit_view`, with one event for a page that names many scans' patients."""
        shown = set(scan_ids)
        if new := shown - self.login.shown if self.is_refresh else shown:
            self.audit("listed", {"what": what, "scans": sorted(new)})
            self.login.shown |= new

    def answer(self, handler: "Handler", role: Role | None) -> Response:
        try:
            if role and not self.find_login():
                wanted = self.here if self.request.method == "GET" else "/"
                query = f"?{urlencode({'next': wanted})}" if wanted != "/" else ""
                return self.redirect(f"/login{query}")
            if role:
                self.require(role)
            if self.request.method == "POST" and role and not self.has_form_token():
                raise HTTPException(403, "this form is not from your login; open the page again")
            return handler(self)
        except HTTPException as error:
            return self._error(error.status_code, error.detail)
        except DatabaseError as error:
            return self._error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except NodeError as error:
            return self._error(HTTPStatus.CONFLICT, str(error))
        except Exception as error:
            log.error("the console could not answer: %s", describe_for_log(error))
            return self._error(500, "the console has a fault, which is in the node's log")

    def require(self, role: Role) -> None:
        if not self.login.role.includes(role):
            raise HTTPException(403, f"this needs the role {role}, and yours is {self.login.role}")

    def has_form_token(self) -> bool:
        """Whether the form came from a page of this console, in this browser."""
        token = self.request.session.get("csrf", "")
        return bool(token) and secrets.compare_digest(token.encode(), self.text("csrf").encode())

    def find_login(self) -> Login | None:
        token = self.request.session.get("login") or ""
        if login := self.context.logins.find(token, is_use=not self.is_refresh):
            with self.database.read() as session:
                user = find_user(session, login.name)
            if user and not user.is_disabled and user.revision == login.revision:
                self._login = login
            else:
                self.context.logins.end(login)
        return self._login

    def _count_waiting(self) -> int:
        try:
            with self.database.read() as session:
                return sum(map(len, work_for_people(session)))
        except DatabaseError:
            return 0

    def _error(self, status: int, cause: str) -> Response:
        return self.page("error.html", status, code=status, cause=sentence(cause))


Handler = Callable[[Visit], Response]


def endpoint(
    context: Context, handler: Handler, role: Role | None
) -> Callable[[Request], Awaitable[Response]]:
    """Runs `handler` in a thread, for a login with `role`. Only the login page has None."""

    async def answer(request: Request) -> Response:
        is_form = request.method == "POST"
        fields = await request.form(max_files=0) if is_form else request.query_params
        return await run_in_threadpool(Visit(context, request, fields).answer, handler, role)

    return answer
