"""When a header, or a header and a worklist, say for certain whose scan it is."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from adapters.dicom import text
from adapters.pacs.worklist import Order
from adapters.scan import Identity
from node.errors import NodeError
from node.identity.exam import RecordedHeader
from node.identity.names import Agreement, compare_names, is_stand_in

ILLEGIBLE = "the order's text cannot be read for certain; set worklist.character_set"


class DoubtError(NodeError):
    """A person must decide. The message gives the reason, and no patient data."""


@dataclass(frozen=True)
class Difference:
    """A detail that two sides both give, and give differently. Spelling does not count."""

    field: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Criterion:
    """One row of the worklist rule.

    Attributes:
        keeps: Whether an order passes, given the header and all orders that passed the rows above.
        doubt: Why the scan is held if none does.
    """

    subject: str
    keeps: Callable[[RecordedHeader, Order, Sequence[Order]], bool]
    doubt: str


def _has_accession(header: RecordedHeader, order: Order, _: Sequence[Order]) -> bool:
    return header.identity.accession in ("", order.identity.accession)


def _has_study_uid(header: RecordedHeader, order: Order, _: Sequence[Order]) -> bool:
    return len({header.identity.study_uid, order.identity.study_uid} - {""}) < 2


def _is_due(header: RecordedHeader, order: Order, orders: Sequence[Order]) -> bool:
    """A patient may come early or late, but an old registration may also be used again."""
    if any(one.day == header.day and not one.is_cancelled for one in orders):
        return order.day == header.day
    return order.day == header.day or (_is_named(header, order) and not order.is_completed)


def _is_open(header: RecordedHeader, order: Order, orders: Sequence[Order]) -> bool:
    """Raw data may arrive after its order was completed, when the patient's next one is open."""
    if order.is_cancelled:
        return False
    if order.is_completed:
        return _is_named(header, order)
    done = [one.start for one in orders if one.is_completed and one.identity != order.identity]
    return not order.start or all(
        abs(order.start - header.began) <= abs(start - header.began) for start in done if start
    )


def _is_alone(_: RecordedHeader, order: Order, orders: Sequence[Order]) -> bool:
    return all(one.identity == order.identity for one in orders)


def _is_legible(header: RecordedHeader, order: Order, _: Sequence[Order]) -> bool:
    return is_legible(header.identity, order)


def _has_name(header: RecordedHeader, order: Order, _: Sequence[Order]) -> bool:
    """One slip in an ID finds a stranger's order, and a twin has the same birth date."""
    if (
        compare_names(header.identity.patient_name, order.identity.patient_name)
        == Agreement.UNKNOWN
    ):
        return _is_named(header, order) and not is_stand_in(order.identity.patient_name)
    return is_one_name(header.identity, order.identity, _is_named(header, order))


def _agrees_in(field: str) -> Callable[[RecordedHeader, Order, Sequence[Order]], bool]:
    return lambda header, order, _: all(
        difference.field != field for difference in differences(header.identity, order.identity)
    )


_NONE = "the worklist has no order for the scan's patient ID"
_OTHER = "the worklist's order has another"
WORKLIST_RULE = (
    Criterion("Accession number", _has_accession, f"{_NONE} and accession number"),
    Criterion("Study UID", _has_study_uid, f"{_NONE} and study UID"),
    Criterion("Date", _is_due, f"{_NONE} on the scan's day"),
    Criterion("Status", _is_open, "the order that fits the scan is cancelled or completed"),
    Criterion("Count", _is_alone, "the worklist has {count} orders that fit the scan"),
    Criterion("Text", _is_legible, ILLEGIBLE),
    Criterion("Birth date", _agrees_in("birth date"), f"{_OTHER} birth date than the scan"),
    Criterion("Sex", _agrees_in("sex"), f"{_OTHER} sex than the scan"),
    Criterion("Issuer", _agrees_in("issuer"), f"{_OTHER} issuer of the patient ID than the scan"),
    Criterion("Name", _has_name, "the patient's name differs from the order's, or is incomplete"),
)
"""The orders of the scan's patient ID go through these rows in turn, and one must be left."""


def check_header(header: Identity, has_worklist: bool) -> None:
    """Raises DoubtError or RefusedError for a header that no order could make good."""
    if is_stand_in(header.patient_id):
        raise DoubtError("the scan names no patient ID")
    if has_worklist:  # The order gives the rest.
        header = Identity(header.patient_id, accession=header.accession)
    elif is_stand_in(header.patient_name):
        raise DoubtError("the scan has a patient ID but no patient's name, or a stand-in for one")
    text.check_identity(header)
    check_characters(header)


def from_orders(header: RecordedHeader, orders: Sequence[Order]) -> Identity:
    """The identity that the one fitting order gives. `orders` are those of the header's ID."""
    if not orders:
        raise DoubtError(_NONE)
    for criterion in WORKLIST_RULE:
        count = len({order.identity for order in orders})
        orders = [order for order in orders if criterion.keeps(header, order, orders)]
        if not orders:
            raise DoubtError(criterion.doubt.format(count=count))
    identity = with_order(header.identity, orders[0].identity)
    check_characters(identity)
    return identity


def fits(header: RecordedHeader, order: Order) -> bool:
    """Whether the order would be taken if it were the only one."""
    return all(criterion.keeps(header, order, [order]) for criterion in WORKLIST_RULE)


def with_order(header: Identity, order: Identity) -> Identity:
    """The order's patient and study, with what only the scanner knows."""
    if header.patient_id == order.patient_id and is_one_name(header, order):
        order = replace(order, birth_date=order.birth_date or header.birth_date)
        order = replace(order, sex=order.sex or header.sex)
    if header.patient_id == order.patient_id and header.accession in ("", order.accession):
        order = replace(order, study_uid=order.study_uid or header.study_uid)
    return replace(
        order,
        study_date=header.study_date,
        study_time=header.study_time,
        weight_kg=header.weight_kg,
        height_m=header.height_m,
    )


def with_exams_order(
    header: RecordedHeader, orders: Sequence[Order], taken: Identity
) -> list[Order]:
    """The order that an exam began under stays open for it, unless somebody cancels it."""
    listed = [order for order in orders if _is_same_order(order.identity, taken)]
    today = text.day(header.day)
    own = [
        replace(order, scheduled=today, status=order.status if order.is_cancelled else "")
        for order in listed
    ]
    return [order for order in orders if order not in listed] + (own or [Order(taken, today)])


def differences(ours: Identity, theirs: Identity) -> list[Difference]:
    """Where two identities contradict each other. What one of them leaves out is no difference."""
    pairs = {
        "patient ID": (ours.patient_id, theirs.patient_id),
        "name": (ours.patient_name, theirs.patient_name),
        "birth date": (str(ours.birth_date or ""), str(theirs.birth_date or "")),
        "sex": (ours.sex, theirs.sex),
        "issuer": (ours.issuer, theirs.issuer),
        "accession number": (ours.accession, theirs.accession),
        "study UID": (ours.study_uid, theirs.study_uid),
    }
    if is_stand_in(ours.patient_id) or is_stand_in(theirs.patient_id):
        del pairs["patient ID"]
    if compare_names(*pairs["name"]) != Agreement.DIFFERENT:
        del pairs["name"]
    if set(pairs["sex"]) != {"M", "F"}:  # Consoles write O where nobody chose.
        del pairs["sex"]
    return [Difference(field, a, b) for field, (a, b) in pairs.items() if a and b and a != b]


def personal_differences(ours: Identity, theirs: Identity) -> list[str]:
    """The fields that show two identities to be two people, whatever their IDs."""
    fields = (difference.field for difference in differences(ours, theirs))
    return [field for field in fields if field in ("name", "birth date", "sex")]


def is_one_name(one: Identity, other: Identity, is_one_order: bool = False) -> bool:
    """The whole name agrees, or nearly does and has the birth date or the order to back it."""
    agreement = compare_names(one.patient_name, other.patient_name)
    is_backed = is_one_order or (one.birth_date is not None and one.birth_date == other.birth_date)
    return agreement == Agreement.SAME or (agreement == Agreement.NEARLY and is_backed)


def is_legible(header: Identity, order: Order) -> bool:
    """A name that reads the same as the header's, letter for letter, was read rightly."""
    name = order.identity.patient_name
    is_proven = not name.isascii() and name.casefold() == header.patient_name.casefold()
    return order.is_legible or is_proven


def check_characters(identity: Identity) -> None:
    """Doubt what cannot be seen or was damaged: it makes a second patient of the same look."""
    for field, value in ("patient ID", identity.patient_id), ("accession", identity.accession):
        if not value.isprintable() or "\ufffd" in value:
            raise DoubtError(f"the {field} holds an invisible or damaged character")
        if unicodedata.normalize("NFKC", value) != unicodedata.normalize("NFC", value):
            raise DoubtError(f"the {field} holds a look-alike of a plain character")
    if "\ufffd" in identity.patient_name:
        raise DoubtError("the patient's name holds a damaged character")


def _is_named(header: RecordedHeader, order: Order) -> bool:
    """Whether the header itself carries the order's accession number or study UID."""
    ours, theirs = header.identity, order.identity
    pairs = (ours.accession, theirs.accession), (ours.study_uid, theirs.study_uid)
    return any(first and first == second for first, second in pairs)


def _is_same_order(one: Identity, other: Identity) -> bool:
    is_same_study = one.study_uid in ("", other.study_uid)
    return is_same_study and (one.accession, one.study_id) == (other.accession, other.study_id)
