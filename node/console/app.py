"""The console's addresses, the least role for each, and the headers of every answer."""

import secrets

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.actions.accounts import Role
from node.console.logins import Logins
from node.console.pages import accounts, acting, assign, attention, models, node, scan, scans
from node.console.visit import Context, Handler, Visit, endpoint
from node.records.database import Database
from node.settings.console import Console
from node.settings.file import Settings

MAX_FORM_BYTES = 2**18


def _not_found(_: Visit) -> Response:
    raise HTTPException(404, "there is no such page")


def _frame(visit: Visit) -> Response:
    """What a page without live parts asks for, to keep its count and to notice a login's end."""
    return visit.page("frame.html")


ROUTES: list[tuple[str, str, Role | None, Handler]] = [
    ("GET", "/login", None, accounts.login_form),
    ("POST", "/login", None, accounts.log_in),
    ("POST", "/logout", Role.VIEWER, accounts.log_out),
    ("GET", "/account", Role.VIEWER, accounts.show),
    ("POST", "/account/password", Role.VIEWER, accounts.change_password),
    ("POST", "/accounts", Role.ADMIN, accounts.change_other),
    ("GET", "/", Role.VIEWER, attention.show),
    ("POST", "/removals", Role.OPERATOR, attention.confirm_removal),
    ("POST", "/act", Role.OPERATOR, acting.act),
    ("GET", "/scans", Role.VIEWER, scans.search),
    ("GET", "/export", Role.VIEWER, scans.export),
    ("GET", "/scans/{scan}", Role.VIEWER, scan.show),
    ("GET", "/scans/{scan}/images/{row:int}", Role.VIEWER, scan.images),
    ("GET", "/scans/{scan}/fit/{row:int}", Role.VIEWER, scan.fit_plot),
    ("GET", "/scans/{scan}/preview", Role.VIEWER, scan.preview),
    ("GET", "/scans/{scan}/report", Role.VIEWER, scan.download_report),
    ("GET", "/scans/{scan}/assign", Role.OPERATOR, assign.show),
    ("GET", "/scans/{scan}/orders", Role.OPERATOR, assign.orders),
    ("POST", "/scans/{scan}/assign", Role.OPERATOR, assign.submit),
    ("GET", "/node", Role.VIEWER, node.show),
    ("GET", "/node/drift", Role.VIEWER, node.drift_plot),
    ("POST", "/node/test", Role.OPERATOR, node.test_peer),
    ("POST", "/node/alert", Role.ADMIN, node.test_alert),
    ("GET", "/models", Role.VIEWER, models.show),
    ("GET", "/frame", Role.VIEWER, _frame),
    ("GET", "/{rest:path}", Role.VIEWER, _not_found),
]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def console_app(settings: Settings, database: Database) -> ASGIApp:
    console = settings.console
    assert console
    context = Context(settings, database, Logins(60 * console.idle_minutes))
    static = StaticFiles(packages=[("node.console", "static"), ("node.audit", "static")])
    routes = [
        Route(path, endpoint(context, handler, role), methods=[method])
        for method, path, role, handler in ROUTES
    ]
    cookies = Middleware(
        SessionMiddleware,
        secret_key=secrets.token_urlsafe(),
        session_cookie=f"biasrecon-{console.port}",  # Browsers share cookies between ports.
        max_age=None,
        https_only=console.address.startswith("https"),
    )
    app = Starlette(
        routes=[Mount("/static", static), *routes],
        middleware=[Middleware(TrustedHostMiddleware, _host_names(console)), cookies],
        max_body_size=MAX_FORM_BYTES,
    )
    return _with_headers(app)


def _host_names(console: Console) -> list[str]:
    """Without TLS, another site could point its own name at loopback and reach the console."""
    if console.tls:
        return ["*"]
    public = console.url.host if console.url else None
    return ["localhost", "127.0.0.1", "[::1]", console.host, *filter(None, [public])]


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_static = scope["path"].startswith("/static/")
                caching = {"Cache-Control": "no-cache" if is_static else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
