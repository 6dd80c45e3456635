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
