from datetime import date

import pytest
from pydicom import config

from adapters.dicom.attributes import dataset_of
from adapters.pacs.peer import Peer, PeerError
from adapters.pacs.worklist import find_orders
from tests.peers import HOST
from tests.scripted_pacs import scripted_worklist


def match(modality="MR", **attributes):
    step = dataset_of({"Modality": modality})
    with config.disable_value_validation():
        return 0xFF00, dataset_of({"ScheduledProcedureStepSequence": [step]} | attributes)


def find(*answers, **keys):
    with scripted_worklist(*answers) as port:
        return [order.identity for order in find_orders(Peer(HOST, port, "RIS", "NODE"), **keys)]


def test_replies_are_compared_although_the_server_ignores_the_filters():
    ours = match(PatientID="a1", PatientBirthDate="19800229")
    others = match(PatientID="A1"), match(PatientID="a12"), match(), match("CT", PatientID="a1")
    [found] = find(*others, ours, ours, patient_id="a1")
    assert (found.patient_id, found.birth_date) == ("a1", date(1980, 2, 29))


def test_a_wildcard_in_an_id_matches_nobody_else():
    assert find(match(PatientID="123"), patient_id="*") == []


@pytest.mark.parametrize("status", [0xA700, 0xC001, 0xFE00])
def test_a_query_that_ends_badly_is_no_answer(status):
    with pytest.raises(PeerError, match=f"{status:04X}"):
        find(match(PatientID="1"), (status, None), patient_id="1")


def test_the_servers_character_set_is_honoured():
    latin = match(PatientID="1", SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg")
    assert find(latin, patient_id="1")[0].patient_name == "Müller^Jörg"


def test_each_step_comes_with_its_date_and_status():
    keys = "Modality", "ScheduledProcedureStepStartDate", "ScheduledProcedureStepStatus"
    steps = ("CT", "20260313", ""), ("MR", "20260314", "COMPLETED"), ("MR", "20260315", "READY")
    items = [dataset_of(dict(zip(keys, step, strict=True))) for step in steps]
    with scripted_worklist(match(PatientID="1", ScheduledProcedureStepSequence=items)) as port:
        peer = Peer(HOST, port, "RIS", "NODE")
        found = [(order.day.day, order.is_completed) for order in find_orders(peer)]
        assert found == [(14, True), (15, False)]
        assert len(find_orders(peer, day=date(2026, 3, 15))) == 1


@pytest.mark.parametrize(
    ("declared", "sent"), [("ISO_IR 100", "utf-8"), (None, "utf-8"), (None, "iso8859_5")]
)
def test_text_in_an_unknown_or_wrongly_declared_character_set_is_not_trusted(declared, sent):
    name = "Иванов^Юрий"
    texts = dict.fromkeys(["PatientName", "ReferringPhysicianName"], name.encode(sent))
    with scripted_worklist(match(SpecificCharacterSet=declared, **texts)) as port:
        peer = Peer(HOST, port, "RIS", "NODE")
        [order] = find_orders(peer)
        assert (order.is_legible, order.identity.referring_physician) == (False, "")
        [order] = find_orders(peer, character_set="ISO_IR 192" if sent == "utf-8" else "ISO_IR 144")
        assert (order.is_legible, order.identity.patient_name) == (True, name)
