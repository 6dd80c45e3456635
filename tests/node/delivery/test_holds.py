"""Every way out asks the gate, and checks the hashes of what it reads."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pydicom
import pytest

from adapters.dicom.images import ImageSeries
from adapters.mrd.io.client import send
from adapters.scan import Identity, Protocol, Scanner
from node.delivery import outbox
from node.records.tables import Scan
from recon_core.types import Frame
from tests.images import AXIAL
from tests.node import running
from tests.node.courier import CourierSite
from tests.node.running import eventually, uids_in
from tests.node.scans import tiny_scan
from tests.peers import Storescp
from tests.programs import free_port
from tests.scripted_pacs import ScriptedPacs

VERIFIED = {"station": "MR1", "orientation_verified": True}
JANE = "--patient-id", "1", "--patient-name", "Doe^Jane"


def settled(site, scan_id):
    ends = "held", "delivered", "failed", "rejected"
    eventually(lambda: site.states().get(scan_id) in ends)
    return site.record(scan_id)


def has_ended(site, scan_id):
    def is_over():
        scan = site.scan(scan_id)
        return scan.state != "delivering" and scan

    return site.until(is_over)


def zero_a_block(path):
    with path.open("r+b") as file:
        file.seek(-1024, 2)
        file.write(bytes(1024))


@pytest.mark.parametrize("damage", [zero_a_block, lambda path: path.unlink()])
def test_damaged_images_are_not_sent_until_they_are_restored(tmp_path, embedded_pacs, damage):
    site = running.Site(tmp_path / "site", embedded_pacs, reconstruction={"method": "zero-filled"})
    with site.inline():
        scan_id = site.deliver(tiny_scan(patient=Identity()), "held")["id"]
        [file, _] = sorted(site.data.glob("images/*/1/*"))
        intact = file.read_bytes()
        damage(file)
        site.run("scan", "assign", scan_id, *JANE)
        assert file.name in (settled(site, scan_id)["error"] or "")
        assert not uids_in(embedded_pacs)
        file.write_bytes(intact)
        assert site.run("scan", "retry", scan_id).status == 0
        site.wait(scan_id, "delivered")
    assert len(uids_in(embedded_pacs)) == 4


def test_changed_raw_data_gives_no_image(tmp_path, embedded_pacs):
    site = running.Site(tmp_path / "site", embedded_pacs, limits={"images": 1})
    with site.inline():
        scan_id = site.deliver(tiny_scan(), "rejected")["id"]
    raw = site.data / "spool" / scan_id / "raw"
    content = bytearray(raw.read_bytes())
    content[-22] ^= 1
    raw.write_bytes(content)
    site.configure(limits=None)
    assert site.run("scan", "retry", scan_id).status == 0
    with site.inline():
        assert "raw data has changed" in (settled(site, scan_id)["error"] or "")


@pytest.mark.parametrize("way", ["resend", "waiting"])
def test_images_known_to_be_turned_are_held(tmp_path, embedded_pacs, way):
    site = running.Site(tmp_path / "site", embedded_pacs, scanners=[VERIFIED])
    [pacs], raw = site.keys["destinations"], tiny_scan(scanner=Scanner("SIEMENS", station="MR1"))
    site.configure(destinations=[pacs | {"port": free_port()}] if way == "waiting" else [pacs])
    with site.inline():
        scan_id = site.send(raw)
        eventually(lambda: scan_id in site.states() and site.record(scan_id)["series"])
        site.wait(scan_id, "delivering" if way == "waiting" else "delivered")
    for file in embedded_pacs.folder.glob("*/*.dcm"):
        file.unlink()
    site.configure(destinations=[pacs], scanners=[VERIFIED | {"fft_sign": 1}])
    with site.inline():
        if way == "resend":
            assert "fft_sign has changed" in site.run("scan", "resend", scan_id).err
        assert settled(site, scan_id)["state"] == "held" and not uids_in(embedded_pacs)
        assert site.run("scan", "retry", scan_id).status == 0
        assert site.wait(scan_id, "delivered")["run"] == 2
    assert len(uids_in(embedded_pacs)) == 2


def test_a_pacs_that_has_an_image_already_gets_the_rest(tmp_path):
    with (
        ScriptedPacs(
            lambda n: 0x0111 if n >= 2 and pacs.received[n] == pacs.received[2] else 0
        ) as pacs,
        CourierSite(tmp_path, pacs.address()) as site,
    ):
        assert has_ended(site, site.add()).state == "delivered"
        assert len(set(pacs.received)) == 6


def test_an_unreadable_file_holds_its_scan_whole_and_no_other(tmp_path):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address()) as site:
        bad = site.add()
        site.until(site.deliveries)
    [file] = site.settings.data_dir.glob(f"outbox/{bad}/*sense/0002.dcm")
    file.unlink()
    file.mkdir()
    with pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(site.add(Identity("2", "Roe^Richard")), "delivered")
        assert "0002.dcm" in site.reaches(bad, "held").error
        assert {image.PatientID for image in pacs.datasets()} == {"2"}


def test_pseudonyms_never_reach_a_destination_that_became_clinical(tmp_path):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address(deidentified=True)) as site:
        scan = site.add()
        site.until(site.deliveries)
    with pacs, CourierSite(tmp_path, pacs.address()) as site:
        assert "has become clinical" in (has_ended(site, scan).error or "")
        site.run("scan", "retry", scan)
        site.reaches(scan, "delivered")
        assert [image.PatientID for image in pacs.datasets()] == ["00123"] * 6


def test_a_lost_pseudonym_key_stops_its_destination_and_no_other(tmp_path):
    with (
        Storescp(tmp_path) as pacs,
        Storescp(tmp_path) as lab,
        CourierSite(tmp_path, pacs.address(), lab.address(name="lab", deidentified=True)) as site,
    ):
        site.reaches(site.add(), "delivered")
        key = site.settings.data_dir / "keys" / "lab.key"
        kept = key.rename(tmp_path / "kept.key")
        scan = site.add()
        assert "lab: the pseudonym key" in (has_ended(site, scan).error or "")
        site.until(lambda: [row.state for row in site.deliveries()] == ["delivered"] * 4)
        assert site.scan(scan).state == "held" and not key.exists()
        assert "pseudonym key" in json.loads(site.run("status", "--json").out)["problems"][0]
        kept.rename(key)
        assert site.run("scan", "retry", scan).status == 0
        site.reaches(scan, "delivered")
        assert [image.PatientID for image in lab.datasets()] == [lab.datasets()[0].PatientID] * 12


def volume(step_mm, body_part=""):
    frames = [Frame(replace(AXIAL, centre=(0, 0, step_mm * z))) for z in range(24)]
    return {"shape": (24, 8, 8), "frames": frames, "protocol": Protocol(body_part=body_part)}


def test_a_volume_that_may_show_a_face_stays_back_from_a_de_identified_destination(tmp_path):
    with Storescp(tmp_path) as pacs, Storescp(tmp_path) as lab:
        research = lab.address(name="lab", deidentified=True)
        with CourierSite(tmp_path, pacs.address(), research) as site:
            head, unnamed = site.add(**volume(1, "HEAD")), site.add(**volume(1))
            assert "a face" in (has_ended(site, head).error or "")
            site.until(lambda: [row.state for row in site.deliveries()] == ["delivered"] * 4)
            assert site.scan(unnamed).state == "held" and not lab.datasets()
            assert site.run("scan", "acknowledge", unnamed).out.endswith("is delivered\n")
            for harmless in (volume(1, "KNEE"), volume(5, "HEAD")):
                site.reaches(site.add(**harmless), "delivered")
        with CourierSite(tmp_path, pacs.address(), research | {"allow_faces": True}) as site:
            assert site.run("scan", "retry", head).status == 0
            site.reaches(head, "delivered")
        assert len(lab.datasets()) == 3 * 48


def test_a_resend_writes_no_file_while_it_holds_the_database(tmp_path, monkeypatch):
    write_series, is_free = outbox.write_series, []

    def write_and_look(*arguments, **keywords):
        with closing(sqlite3.connect(site.settings.data_dir / "audit.sqlite", 5)) as other:
            try:
                is_free.append(bool(other.execute("BEGIN IMMEDIATE")))
            except sqlite3.OperationalError:
                is_free.append(False)
        return write_series(*arguments, **keywords)

    with Storescp(tmp_path) as pacs, Storescp(tmp_path) as lab:
        entries = pacs.address(), lab.address(name="lab", deidentified=True)
        with CourierSite(tmp_path, *entries, rules=[{"destinations": ["pacs"]}]) as site:
            site.reaches(scan := site.add(), "delivered")
            monkeypatch.setattr(outbox, "write_series", write_and_look)
            site.run("scan", "resend", scan, "--destination", "lab")
            site.reaches(scan, "delivered")
        assert is_free == [True, True] and len(lab.datasets()) == len(pacs.datasets()) == 6


def test_a_resent_series_has_waited_since_the_resend(tmp_path):
    with Storescp(tmp_path) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(scan := site.add(), "delivered")
        time.sleep(1)
        pacs.stop()
        resent = time.time()
        site.run("scan", "resend", scan)
        queue = json.loads(site.run("status", "--json").out)["destinations"]["pacs"]
        assert queue["pending"] == 2
        assert queue["oldest_pending_seconds"] <= time.time() - resent + 0.1
        pacs.start()


def test_scans_that_move_into_an_empty_study_are_numbered_from_its_start(tmp_path):
    with Storescp(tmp_path) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        scans = [site.reaches(site.add(), "delivered").id for _ in range(2)]
        site.run("scan", "assign", scans[0], "--exam", *JANE)
        for scan in scans:
            site.reaches(scan, "delivered")
    headers = map(pydicom.dcmread, pacs.output.iterdir())
    numbers = {image.SeriesNumber for image in headers if image.PatientID == "1"}
    assert numbers == {1001, 1002, 1003, 1004}


def test_damaged_images_do_not_go_back_to_the_scanner(tmp_path):
    site = running.Site(tmp_path)
    site.configure(listener={"port": site.port, "return_images": True})
    with site.inline():
        assert len(send(tiny_scan(), running.HOST, site.port).images) == 2
        zero_a_block(next(site.data.glob("images/*/1/*")))
        again = send(tiny_scan(), running.HOST, site.port)
    assert not again.images and "damaged" in again.errors[0]


@pytest.mark.parametrize("decision", ["release", "acknowledge"])
def test_a_doubtful_ai_series_stays_until_a_person_decides(
    tmp_path, embedded_pacs, monkeypatch, decision
):
    save = ImageSeries.save

    def save_in_doubt(images, folder):
        doubt = "" if images.facts.provenance.method == "sense" else "too noisy"
        facts = images.facts.model_copy(update={"ai_doubt": doubt})
        return save(replace(images, facts=facts), folder)

    monkeypatch.setattr(ImageSeries, "save", save_in_doubt)
    site = running.Site(tmp_path / "site", embedded_pacs, reconstruction={"method": "zero-filled"})
    site.configure(listener={"port": site.port, "return_images": True})
    with site.inline():
        assert len(send(tiny_scan(), running.HOST, site.port).images) == 2
        [scan_id] = site.states()
        eventually(lambda: running.events_of(site.record(scan_id), "delivered"))
        [waiting] = json.loads(site.run("status", "--json").out)["need_a_person"]
        assert [hold["code"] for hold in waiting["holds"]] == ["ai_doubt"]
        for action in ("retry", "resend"):
            site.run("scan", action, scan_id)
            assert "too noisy" in site.wait(scan_id, "held")["error"]
        assert site.run("scan", decision, scan_id).status == 0
        doubtful, conventional = site.wait(scan_id, "delivered")["series"]
    sent = [conventional, doubtful] if decision == "release" else [conventional]
    assert conventional["method"] == "sense"
    assert uids_in(embedded_pacs) == running.uids_of({"series": sent})


def test_a_held_scan_with_unreadable_records_keeps_no_other_from_leaving(tmp_path):
    with CourierSite(tmp_path) as site:
        bad = site.add()
    with site.database.write() as session:
        session.get_one(Scan, bad).faults = [{"code": "unknown"}]
    with Storescp(tmp_path) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        site.reaches(site.add(), "delivered")
