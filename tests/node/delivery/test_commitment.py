import json

from adapters.pacs.commitment import Report
from adapters.pacs.embedded import EmbeddedPacs
from node.delivery.committer import MAX_REQUESTS, Committer
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc, Storescp
from tests.programs import free_port


def embedded_site(folder, pacs):
    address = {"host": HOST, "port": pacs.port, "ae_title": pacs.ae_title, "commitment": True}
    return CourierSite(folder, address, dicom={"port": free_port()})


def test_a_report_on_a_later_association_commits(tmp_path):
    with (
        Orthanc(tmp_path) as pacs,
        CourierSite(
            tmp_path, pacs.address(commitment=True), dicom={"port": pacs.node_port}
        ) as site,
    ):
        site.reaches(site.add(), "committed")
        assert len(pacs.instances()) == 6
        assert {image.state for row in site.deliveries() for image in row.images} == {"committed"}


def test_a_report_on_the_same_association_commits(tmp_path):
    with EmbeddedPacs(tmp_path / "pacs") as pacs, embedded_site(tmp_path, pacs) as site:
        site.reaches(site.add(), "committed")
        assert len(list(pacs.folder.glob("*/*.dcm"))) == 6


def test_only_what_orthanc_lost_is_sent_again(tmp_path, database_url):
    with Orthanc(tmp_path) as pacs:
        sections = {"dicom": {"port": pacs.node_port}, "database": database_url}
        site = CourierSite(tmp_path, pacs.address(commitment=True), **sections)
        asking = site.courier.stages.pop()
        with site:
            scan = site.add()
            site.reaches(scan, "delivered")
            lost = pacs.datasets()[0].SOPInstanceUID
            pacs.request(f"/instances/{pacs.instances()[0]}", "DELETE")
            site.courier.stages.append(asking)
            asking.start()
            site.reaches(scan, "committed")
            [failure] = site.events("commitment failed")
            assert json.loads(failure.data)["missing"] == {lost: "0112"}
            assert len(pacs.instances()) == 6
            assert sorted(row.attempts for row in site.deliveries()) == [1, 2]


def test_a_pacs_that_says_success_and_keeps_nothing_is_found_out(tmp_path):
    class Forgetful(EmbeddedPacs):
        def store(self, event):
            return 0

    with Forgetful(tmp_path / "pacs") as pacs, embedded_site(tmp_path, pacs) as site:
        assert "does not keep 3 images" in site.reaches(site.add(), "held").error
        assert not site.events("committed")


def test_silence_is_asked_again_then_held_and_a_late_report_still_counts(tmp_path):
    with Orthanc(tmp_path) as pacs:
        address = pacs.address(commitment=True, commitment_timeout_s=0.2)
        with CourierSite(tmp_path, address, dicom={"port": free_port()}) as site:
            scan = site.add()
            site.until(lambda: [row.state for row in site.deliveries()] == ["held", "held"])
            assert "no commitment report" in site.scan(scan).error
            requests = [json.loads(event.data) for event in site.events("commitment requested")]
            assert len({one["transaction_uid"] for one in requests}) == 2 * MAX_REQUESTS

            kept = frozenset(image.SOPInstanceUID for image in pacs.datasets())
            [entry] = site.settings.destinations
            committer = Committer(site.settings, site.database, entry, None, lambda: None)
            committer.take(Report("2.25.1.1", kept, {}))
            assert site.scan(scan).state == "held"
            for request in requests:
                committer.take(Report(request["transaction_uid"], kept, {}))
            assert site.scan(scan).state == "committed"


def test_a_node_that_orthanc_does_not_know_is_told_so(tmp_path):
    with (
        Orthanc(tmp_path, DicomModalities={}) as pacs,
        CourierSite(tmp_path, pacs.address(commitment=True), dicom={"port": free_port()}) as site,
    ):
        error = site.reaches(site.add(), "held").error
        assert "stored, but not committed" in error
        assert "BIASRECON" in error


def test_a_pacs_without_commitment_never_gives_committed(tmp_path):
    with (
        Storescp(tmp_path, "--ignore") as pacs,
        CourierSite(tmp_path, pacs.address(commitment=True), dicom={"port": free_port()}) as site,
    ):
        assert "does not accept Storage Commitment" in site.reaches(site.add(), "held").error
