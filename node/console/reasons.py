"""Why a scan needs a person, in plain words, and the buttons that go with that."""

from dataclasses import dataclass

from node import gate
from node.actions.accounts import Role
from node.actions.guards import possible_actions
from node.audit.making import oddities
from node.gate import Action, Code
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings

_HOLD_TITLES = {
    Code.IDENTITY: "Whose scan is this?",
    Code.RESTORED: "Restored from a backup.",
    Code.NO_ORIENTATION: "Left and right are unknown.",
    Code.SIGN_CHANGED: "The images are turned.",
    Code.UNVERIFIED_SCANNER: "The scanner is not commissioned.",
    Code.NO_DESTINATION: "There is nowhere to send it.",
    Code.DAMAGED: "A stored file is damaged.",
    Code.DESTINATION_CHANGED: "The destination has changed.",
    Code.PSEUDONYM_KEY: "The key for pseudonyms is missing.",
    Code.FACE: "It could show a face.",
    Code.AI_DOUBT: "The AI image is in doubt.",
    Code.DELIVERY: "It could not be delivered.",
}
# In place of a detail that is written for the node's administrator.
_ADVICE = {
    Code.UNVERIFIED_SCANNER: "A physicist must check its orientation with a phantom. Then retry."
}
_ENDINGS = {
    State.FAILED: ("The reconstruction failed.", (Action.RETRY, Action.ACKNOWLEDGE)),
    State.REJECTED: ("It gives no image.", (Action.ACKNOWLEDGE, Action.RETRY, Action.DISCARD)),
    State.INCOMPLETE: (
        "Send it again from the scanner, or repeat it.",
        (Action.ACKNOWLEDGE, Action.DISCARD),
    ),
}


@dataclass(frozen=True)
class Reason:
    """`advice` is what a list shows in place of the detail, if it is not empty."""

    title: str
    detail: str
    actions: tuple[Action, ...]
    code: Code | None = None
    advice: str = ""


@dataclass(frozen=True)
class ScanCase:
    """A scan as one user meets it.

    Attributes:
        allowed: All that this user can do to it.
        remedies: Those of them that answer its reasons, the usual one first.
    """

    scan: Scan
    reasons: list[Reason]
    allowed: list[Action]
    remedies: list[Action]

    @property
    def token(self) -> str:
        """Names the scan in a form, as it was when the page was made."""
        return f"{self.scan.id}:{self.scan.version}"


def role_for(action: Action) -> Role:
    return Role.ADMIN if action == Action.DISCARD else Role.OPERATOR


def case_of(settings: Settings, scan: Scan, role: Role) -> ScanCase:
    allowed = [a for a in possible_actions(settings, scan) if role.includes(role_for(a))]
    reasons = _reasons(settings, scan)
    wanted = [action for reason in reasons for action in reason.actions]
    if scan.state == State.HELD:
        wanted.append(Action.CANCEL)
    return ScanCase(scan, reasons, allowed, [a for a in dict.fromkeys(wanted) if a in allowed])


def _reasons(settings: Settings, scan: Scan) -> list[Reason]:
    reasons = []
    if scan.state == State.HELD:
        reasons = [_of_hold(hold) for hold in gate.holds(settings, scan)]
        reasons = reasons or [Reason("It can go on.", "what held it is gone", (Action.RETRY,))]
    elif scan.state in _ENDINGS:
        title, actions = _ENDINGS[scan.state]
        reasons = [Reason(title, scan.error or "", actions)]
    if scan.is_flagged and (run := scan.last_run):
        detail = " ".join(
            [*oddities(run.reconstructions), "Look at the images, and check the coil"]
        )
        reasons.append(Reason("It stands out.", detail, (Action.ACKNOWLEDGE,)))
    return reasons


def _of_hold(hold: gate.Hold) -> Reason:
    detail = f"to {hold.destination}: {hold.detail}" if hold.destination else hold.detail
    title = _HOLD_TITLES.get(hold.code, "It is held.")
    return Reason(title, detail, hold.actions, hold.code, _ADVICE.get(hold.code, ""))
