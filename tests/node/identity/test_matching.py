import re
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path

import pytest

from adapters.pacs.worklist import Order
from adapters.scan import Identity, Protocol, Scanner
from node.identity.exam import RecordedHeader
from node.identity.matching import WORKLIST_RULE, DoubtError, differences, from_orders

BORN = date(1980, 2, 29)
JANE = Identity("00123", "Doe^Jane^Ève", BORN, "F", "HOSP", "A1", "1.2.3")
TODAY, EARLIER, LATER = "20260314 0900", "20260110 0900", "20260914 0900"


def order(scheduled=TODAY, status="", number=1, **changes):
    keys = {"accession": f"A{number}", "study_uid": f"1.2.{number + 2}"}
    return Order(replace(JANE, **keys | changes), scheduled, status)


def match(*orders, **said):
    identity = Identity(**{"patient_id": "00123", "patient_name": JANE.patient_name} | said)
    arrived = datetime(2026, 3, 14, 15)
    parts = {"scanner": Scanner(), "protocol": Protocol(), "day": arrived.date()}
    return from_orders(RecordedHeader(identity=identity, arrived=arrived, **parts), orders)


@pytest.mark.parametrize(
    ("only", "said", "words"),
    [
        (order(LATER), {}, "scan's day"),
        (order(EARLIER, "COMPLETED"), {}, "scan's day"),
        (order(""), {}, "scan's day"),
        (order(TODAY, "CANCELED"), {}, "cancelled"),
        (order(TODAY, "DISCONTINUED"), {"accession": "A1"}, "cancelled"),
        (order(TODAY, "COMPLETED"), {}, "completed"),
        (order(EARLIER, "COMPLETED"), {"accession": "A1"}, "scan's day"),
        (order(), {"accession": "A2"}, "accession"),
        (order(), {"study_uid": "1.2.4"}, "study UID"),
        (order(), {"birth_date": date(1980, 2, 28)}, "birth date"),
        (order(), {"sex": "M"}, "sex"),
        (order(), {"issuer": "CLINIC"}, "issuer"),
        (order(), {"patient_name": ""}, "name"),
        (order(), {"patient_name": "xxxx", "birth_date": BORN}, "name"),
        (order(), {"patient_name": "Doe", "birth_date": BORN}, "name"),
        (order(), {"patient_name": "Doe^Jane"}, "name"),
        (order(), {"patient_name": "Doe^Bella", "birth_date": BORN}, "name"),
        (order(), {"patient_name": "Roe^Richard", "accession": "A1"}, "name"),
        (order(patient_name=""), {"accession": "A1"}, "name"),
        (replace(order(), is_legible=False), {"patient_name": "", "accession": "A1"}, "character"),
    ],
)
def test_an_order_in_doubt_is_not_taken(only, said, words):
    with pytest.raises(DoubtError, match=words):
        match(only, **said)


@pytest.mark.parametrize(
    ("only", "said"),
    [
        (order(TODAY, "STARTED"), {"patient_name": "DOE, JANE EVE", "sex": "O"}),
        (order(), {"patient_name": "Doe^Jane", "birth_date": BORN}),
        (order(), {"patient_name": "x", "accession": "A1"}),
        (order(LATER), {"accession": "A1"}),
        (order(EARLIER), {"study_uid": "1.2.3"}),
        (order(TODAY, "COMPLETED"), {"accession": "A1"}),
        (replace(order(), is_legible=False), {}),
    ],
)
def test_the_order_wins_when_the_patient_is_certain(only, said):
    assert match(only, **said) == JANE


@pytest.mark.parametrize(
    "other",
    [
        order(LATER, number=2),
        order(EARLIER, "COMPLETED", 2),
        order(TODAY, "CANCELLED", 2),
        order("20260314 0700", "COMPLETED", 2),
        order("20260314 1100"),
    ],
)
def test_todays_open_order_is_taken_beside_others(other):
    assert match(other, order()) == JANE


def test_todays_procedure_is_taken_of_two_under_one_accession_number():
    assert match(order(LATER, study_uid="1.2.9"), order(), accession="A1") == JANE


def test_two_open_orders_hold_even_if_one_has_another_name():
    with pytest.raises(DoubtError, match="2 orders"):
        match(order(), order(number=2, patient_name="Roe^Richard"))


def test_the_mornings_late_data_does_not_go_to_the_afternoons_order():
    orders = order(TODAY, "COMPLETED"), order("20260314 1500", number=2)
    assert match(*orders).accession == "A2"
    with pytest.raises(DoubtError, match="completed"):
        match(*orders, study_time=time(9, 10))


def test_what_the_order_leaves_out_comes_from_the_header():
    assert match(order(birth_date=None, sex=""), birth_date=BORN, sex="F") == JANE


def test_only_contradictions_are_differences():
    header = Identity("124", "DOE^JANE EVE", None, "M")
    found = [(one.field, one.ours, one.theirs) for one in differences(header, JANE)]
    assert found == [("patient ID", "124", "00123"), ("sex", "M", "F")]


def test_the_manual_has_the_rules_rows_in_their_order():
    page = (Path(__file__).parents[3] / "docs/identity.md").read_text()
    section = page.partition("### The rule")[2].partition("\n#")[0]
    assert re.findall(r"^\| \d+ \| ([^|]+) \|", section, re.M) == [r.subject for r in WORKLIST_RULE]
