import json
from datetime import timedelta
from itertools import pairwise

import pydicom
import pytest

from node.delivery.sender import MAX_FAILURES
from node.records import deliveries
from node.records.tables import Delivery
from tests.node.courier import CourierSite
from tests.peers import Orthanc, Storescp, dciodvfy_errors
from tests.scripted_pacs import ScriptedPacs


def outbox(site):
    files = site.settings.data_dir.glob("outbox/*/*/*.dcm")
    return {image.SOPInstanceUID: image.PixelData for image in map(pydicom.dcmread, files)}


def assert_has_each_image_once(pacs, site):
    received = [(image.SOPInstanceUID, image.PixelData) for image in pacs.datasets()]
    assert received
    assert sorted(received) == sorted(outbox(site).items())


def first_error(site, destination="pacs"):
    return site.until(lambda: next((d.error for d in site.deliveries(destination) if d.error), ""))


def mend(pacs):
    pacs.stop()
    pacs.options = ()
    pacs.start()


def age(site, **moments):
    with site.database.write() as session:
        for delivery in session.query(Delivery):
            for column, hours in moments.items():
                setattr(delivery, column, deliveries.now() - timedelta(hours=hours))


@pytest.mark.parametrize("options", [(), ("+xi",), ("--max-pdu", "4096")])
def test_each_series_goes_on_one_association_with_a_status_for_each_image(tmp_path, options):
    with Storescp(tmp_path, *options) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(site.add(shape=(100, 48, 48)), "delivered")
        assert_has_each_image_once(pacs, site)
        assert [[image.status for image in row.images] for row in site.deliveries()] == [
            [0] * 100
        ] * 2
        assert pacs.log.read_text().count("Association Acknowledged (Max") == 2
        assert dciodvfy_errors(next(pacs.output.iterdir())) == []


def test_a_permanent_rejection_holds_until_a_retry(tmp_path):
    with Storescp(tmp_path, "--refuse") as pacs, CourierSite(tmp_path, pacs.address()) as site:
        scan = site.add()
        site.until(lambda: [row.state for row in site.deliveries()] == ["held", "held"])
        assert "rejected the association (1, 1, 1)" in site.scan(scan).error
        mend(pacs)
        assert site.run("scan", "retry", scan).status == 0
        site.reaches(scan, "delivered")
        assert_has_each_image_once(pacs, site)


@pytest.mark.parametrize(
    "options", [["--abort-during"], ["--abort-after"], ["--sleep-during", "60"]]
)
def test_an_abort_or_a_time_out_is_retried(tmp_path, options):
    with (
        Storescp(tmp_path, *options) as pacs,
        CourierSite(tmp_path, pacs.address(timeout_s=1)) as site,
    ):
        scan = site.add()
        first_error(site)
        assert site.scan(scan).state == "delivering"
        assert {image.state for row in site.deliveries() for image in row.images} == {"pending"}
        mend(pacs)
        site.reaches(scan, "delivered")
        assert_has_each_image_once(pacs, site)


def test_after_a_late_answer_only_the_rest_is_sent(tmp_path):
    with (
        Storescp(tmp_path, "--sleep-after", "60") as pacs,
        CourierSite(tmp_path, pacs.address(timeout_s=2)) as site,
    ):
        scan = site.add()
        assert "within 2 s" in first_error(site)
        assert [image.status for image in site.deliveries()[0].images] == [0, None, None]
        mend(pacs)
        site.reaches(scan, "delivered")
        assert_has_each_image_once(pacs, site)
        assert pacs.log.read_text().count("Received Store Request") == 6


def test_a_pacs_that_ignores_the_images_looks_delivered_but_never_committed(tmp_path):
    with Storescp(tmp_path, "--ignore") as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(site.add(), "delivered")
        assert pacs.datasets() == []
        assert [(row.state, row.next_attempt_at) for row in site.deliveries()] == [
            ("delivered", None)
        ] * 2


def test_no_room_is_retried_for_an_hour_and_then_held(tmp_path):
    with Storescp(tmp_path) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        pacs.output.rmdir()
        scan = site.add()
        assert "A700" in first_error(site)
        age(site, no_room_since=0.95, failing_since=9)
        site.until(lambda: site.deliveries()[0].attempts > MAX_FAILURES + 1)
        assert site.scan(scan).state == "delivering"
        age(site, no_room_since=1)
        site.until(lambda: [row.state for row in site.deliveries()] == ["held", "held"])
        pacs.output.mkdir()
        site.run("scan", "retry", scan)
        site.reaches(scan, "delivered")
        assert_has_each_image_once(pacs, site)


@pytest.mark.parametrize(
    ("status", "attempts"),
    [(0xA900, 1), (0xC123, 1), (0x0122, 1), (0x0124, 1), (0x0110, MAX_FAILURES)],
)
def test_a_failure_of_one_image_holds_the_scan(tmp_path, status, attempts):
    with (
        ScriptedPacs(lambda n: status if n else 0) as pacs,
        CourierSite(tmp_path, pacs.address()) as site,
    ):
        assert f"{status:04X}" in site.reaches(site.add(), "held").error
        site.until(lambda: site.deliveries()[0].state == "held")
        delivery = site.deliveries()[0]
        assert [image.status for image in delivery.images] == [0, status, None]
        assert delivery.attempts == attempts


@pytest.mark.parametrize("status", [0xB000, 0xB006, 0xB007])
def test_a_warning_is_recorded_and_not_sent_again(tmp_path, status):
    with ScriptedPacs(lambda _: status) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(site.add(), "delivered")
        assert len(pacs.received) == 6
        assert {image.status for row in site.deliveries() for image in row.images} == {status}
        assert f"{status:04X}" in site.events("stored with warnings")[0].data


def test_an_outage_of_any_length_is_waited_out_and_recorded_once(tmp_path):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address()) as site:
        scan = site.add()
        assert "cannot connect" in first_error(site)
        age(site, failing_since=24 * 365)
        tries = set()
        site.until(lambda: tries.add(site.deliveries()[0].next_attempt_at) or len(tries) > 7)
        assert len(site.events("delivery postponed")) == 2
        site.until(lambda: [row.attempts for row in site.deliveries()] == [0, 0])
        with pacs:
            site.reaches(scan, "delivered")
            assert_has_each_image_once(pacs, site)


def test_the_wait_doubles_from_a_second_to_a_minute(monkeypatch):
    monkeypatch.undo()
    clock = [deliveries.now()]
    monkeypatch.setattr(deliveries, "now", lambda: clock[-1])
    for _ in range(9):
        clock.append(deliveries.next_try(clock[0]))
    waits = [(later - sooner).total_seconds() for sooner, later in pairwise(clock)]
    assert waits == [1, 1, 2, 4, 8, 16, 32, 60, 60]


def test_a_pacs_that_stops_reading_delays_no_other(tmp_path):
    with (
        Storescp(tmp_path, "--sleep-during", "600") as stuck,
        Storescp(tmp_path) as good,
        CourierSite(tmp_path, stuck.address(timeout_s=1), good.address(name="good")) as site,
    ):
        scan = site.add(shape=(1, 2048, 2048))
        site.until(lambda: [row.state for row in site.deliveries("good")] == ["delivered"] * 2)
        assert "within 1 s" in first_error(site)
        assert site.scan(scan).state == "delivering"
        mend(stuck)
        site.reaches(scan, "delivered")


def test_a_restart_in_mid_delivery_sends_the_saved_files(tmp_path):
    with Storescp(tmp_path, "--sleep-after", "60") as pacs:
        with CourierSite(tmp_path, pacs.address(timeout_s=1)) as site:
            scan = site.add()
            first_error(site)
        saved = outbox(site)
        mend(pacs)
        with CourierSite(tmp_path, pacs.address()) as site:
            site.reaches(scan, "delivered")
        assert outbox(site) == saved
        assert_has_each_image_once(pacs, site)


def test_a_changed_file_is_never_sent(tmp_path):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address()) as site:
        scan = site.add()
        first_error(site)
        for path in site.settings.data_dir.glob("outbox/*/*/0001.dcm"):
            path.write_bytes(path.read_bytes()[:-2] + b"\xff\xff")
        with pacs:
            assert "missing or changed" in site.reaches(scan, "held").error
            assert pacs.datasets() == []


def test_lost_images_hold_their_scan_and_no_other(tmp_path):
    with Storescp(tmp_path) as pacs:
        site = CourierSite(tmp_path, pacs.address())
        damaged, whole = site.add(), site.add()
        next(site.settings.data_dir.glob(f"images/{damaged}/1/*")).write_bytes(b"")
        with site:
            assert "images are damaged" in site.reaches(damaged, "held").error
            site.reaches(whole, "delivered")


def test_a_wrong_ae_title_is_named(tmp_path):
    with Orthanc(tmp_path) as pacs, CourierSite(tmp_path, pacs.address(ae_title="TYPO")) as site:
        assert "correct ae_title" in site.reaches(site.add(), "held").error


def test_resend_repeats_the_same_uids(tmp_path):
    with ScriptedPacs(lambda _: 0) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(scan := site.add(), "delivered")
        assert site.run("scan", "resend", scan, "--by", "Ann").status == 0
        site.reaches(scan, "delivered")
        assert pacs.received[6:] == pacs.received[:6]
        [event] = site.events("resend")
        assert event.actor.startswith("Ann")
        assert json.loads(event.data) == {"destinations": ["pacs"]}


def test_a_cancelled_scan_is_not_sent_when_the_pacs_returns(tmp_path):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address()) as site:
        cancelled = site.add()
        first_error(site)
        site.run("scan", "cancel", cancelled)
        with pacs:
            site.reaches(site.add(), "delivered")
            assert len(pacs.datasets()) == 6
        assert site.scan(cancelled).state == "cancelled"
