"""The buttons on one scan or on several. What cannot be undone is asked about first."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from node.actions import scans
from node.console.reasons import ScanCase, case_of, role_for
from node.console.visit import Visit
from node.errors import DatabaseError, NodeError
from node.gate import Action, Code
from node.records.states import State
from node.records.tables import Scan
from node.text import plural
from recon_core.types import Method

# With one of these holds, even a retry or an acknowledgement is a decision.
_WEIGHTY_HOLDS = {Code.RESTORED, Code.FACE, Code.AI_DOUBT}


@dataclass(frozen=True)
class Deed:
    """An action's words.

    Attributes:
        question, done: With {} for the number of scans.
        option: The form's field that is the action's third argument.
    """

    run: Callable[..., Scan]
    question: str
    effect: str
    done: str
    option: str | None = None
    is_light: bool = False
    is_harsh: bool = False


DEEDS = {
    Action.RETRY: Deed(
        scans.retry,
        "Let {} go on?",
        "Images that exist are sent. Otherwise the scan is reconstructed.",
        "Retried {}",
        is_light=True,
    ),
    Action.ACKNOWLEDGE: Deed(
        scans.acknowledge,
        "Acknowledge {}?",
        "A series that stays on the node is then not sent.",
        "Acknowledged {}",
        "reason",
        is_light=True,
    ),
    Action.REPROCESS: Deed(
        scans.reprocess,
        "Reconstruct {} again?",
        "This makes new series, and sends them. A PACS keeps those that it has.",
        "Queued {} again",
        "method",
    ),
    Action.RESEND: Deed(
        scans.resend,
        "Send {} again?",
        "The same files go out, under the same UIDs.",
        "Sending {} again",
        "destination",
    ),
    Action.RELEASE: Deed(
        scans.release,
        "Send the AI series of {}?",
        "It may show what is not there, or hide what is. Compare it with the conventional one.",
        "Released the AI series of {}",
        is_harsh=True,
    ),
    Action.CANCEL: Deed(
        scans.cancel,
        "Cancel {}?",
        "Nothing more is sent. The raw data is kept, and a PACS keeps what it has.",
        "Cancelled {}",
        "reason",
        is_harsh=True,
    ),
    Action.DISCARD: Deed(
        scans.discard,
        "Discard the raw data of {}?",
        "This cannot be undone. Such a scan can never be reconstructed again.",
        "Discarded the raw data of {}",
        "reason",
        is_harsh=True,
    ),
}


def act(visit: Visit) -> Response:
    if visit.text("action") not in DEEDS or visit.text("method") not in ("", *get_args(Method)):
        raise HTTPException(HTTPStatus.BAD_REQUEST, "there is no such action or method")
    action = Action(visit.text("action"))
    visit.require(role_for(action))
    seen = dict(str(token).partition(":")[::2] for token in visit.fields.getlist("scan"))
    with visit.database.read() as session:
        found = [session.get(Scan, scan_id) for scan_id in seen]
        cases = [case_of(visit.settings, scan, visit.login.role) for scan in found if scan]
        unchanged = [case for case in cases if case.scan.version == seen[case.scan.id]]
    if not cases or len(cases) < len(seen):
        raise HTTPException(HTTPStatus.BAD_REQUEST, "no scan was chosen, or one does not exist")
    if len(unchanged) < len(cases):
        visit.tell("Nothing was done: a scan has changed since you looked. Look again", "bad")
        return visit.redirect(visit.next_path())
    if visit.text("confirmed") or _needs_no_question(action, cases):
        return _do(visit, action, seen)
    visit.audit_list(seen, "confirm")
    return visit.page(
        "confirm.html",
        action=action,
        deed=DEEDS[action],
        cases=cases,
        next=visit.next_path(),
        methods=get_args(Method),
        destinations=[entry.name for entry in visit.settings.destinations],
    )


def _needs_no_question(action: Action, cases: list[ScanCase]) -> bool:
    """A cancelled scan was stopped on purpose, so it is not sent by one click either."""
    codes = {reason.code for case in cases for reason in case.reasons}
    was_cancelled = any(case.scan.state == State.CANCELLED for case in cases)
    return DEEDS[action].is_light and not (codes & _WEIGHTY_HOLDS or was_cancelled)


def _do(visit: Visit, action: Action, seen: dict[str, str]) -> Response:
    deed = DEEDS[action]
    options = [visit.text(deed.option) or None] if deed.option else []
    done = []
    for scan_id, version in seen.items():
        try:
            done.append(deed.run(visit.operator, scan_id, *options, seen=version))
        except NodeError as error:
            visit.tell(str(error), "bad")
            if isinstance(error, DatabaseError):
                break
    if done:
        visit.tell(deed.done.format(plural(len(done), "scan")))
    if held := sum(scan.state == State.HELD for scan in done):
        visit.tell(f"Still held: {plural(held, 'scan')}", "warn")
    return visit.redirect(visit.next_path())
