import socket
import subprocess
from contextlib import closing

import pytest

from node.peers import report_listener
from tests.certificates import make_certificate
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc, dcmtk
from tests.programs import free_port


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: make_certificate(folder, name) for name in ("pacs", "node", "stranger")}


@pytest.fixture(scope="module")
def pacs(keys, tmp_path_factory):
    orthanc = Orthanc(
        tmp_path_factory.mktemp("pacs"),
        DicomTlsEnabled=True,
        DicomTlsCertificate=keys["pacs"][0],
        DicomTlsPrivateKey=keys["pacs"][1],
        DicomTlsTrustedCertificates=keys["node"][0],
    )
    node = {"AET": "BIASRECON", "Host": HOST, "Port": orthanc.node_port, "UseDicomTls": True}
    orthanc.configuration["DicomModalities"] = {"node": node}
    with orthanc:
        yield orthanc


def tls(keys, trust="pacs", show="node"):
    return {"ca": keys[trust][0], "certificate": keys[show][0], "key": keys[show][1]}


def test_worklist_storage_and_commitment_all_run_over_tls(tmp_path, keys, pacs):
    pacs.add_order(PatientID="00123", PatientName="Doe^Jane", AccessionNumber="A1")
    with CourierSite(
        tmp_path,
        pacs.address(tls=tls(keys), commitment=True),
        worklist=pacs.address(tls=tls(keys)),
        dicom={"port": pacs.node_port, "tls": tls(keys)},
    ) as site:
        site.reaches(site.add(), "committed")
    assert [image.AccessionNumber for image in pacs.datasets()] == ["A1"] * 6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda keys: {"tls": tls(keys, trust="stranger")}, "is not trusted"),
        (lambda keys: {"tls": tls(keys), "host": "localhost"}, "Hostname mismatch"),
        (lambda keys: {"tls": tls(keys, show="stranger")}, "trusts tls.certificate"),
        (lambda keys: {"tls": {"ca": "nowhere.pem"}}, "cannot load"),
        (lambda keys: {}, "whether it needs tls"),
    ],
)
def test_nothing_is_sent_without_trust_on_both_sides(tmp_path, keys, pacs, change, words):
    before = pacs.instances()
    with CourierSite(tmp_path, pacs.address(**change(keys))) as site:
        site.add()
        assert words in site.until(lambda: site.deliveries() and site.deliveries()[0].error)
    assert pacs.instances() == before


def echoes(port, *options):
    command = [dcmtk("echoscu"), "-aec", "BIASRECON", *options, HOST, str(port)]
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def test_the_listener_wants_a_trusted_certificate_and_outlasts_a_silent_caller(tmp_path, keys):
    port = free_port()
    settings = CourierSite(tmp_path, dicom={"port": port, "tls": tls(keys)}).settings
    with closing(report_listener(settings, None)), socket.create_connection((HOST, port)):
        assert echoes(port, "+tls", *keys["pacs"][::-1], "+cf", keys["node"][0])
        assert not echoes(port, "+tls", *keys["stranger"][::-1], "+cf", keys["node"][0])
        assert not echoes(port)


@pytest.mark.parametrize(("allow", "served"), [([], True), (["192.0.2.7"], False)])
def test_the_listener_serves_only_allowed_addresses(tmp_path, allow, served):
    port = free_port()
    settings = CourierSite(tmp_path, dicom={"port": port, "allow": allow}).settings
    with closing(report_listener(settings, None)):
        assert echoes(port) == served
