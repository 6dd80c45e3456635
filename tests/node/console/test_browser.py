"""Each role's main work, in Chromium."""

import csv
import re
from dataclasses import replace

import numpy as np
import pydicom
from playwright.sync_api import expect

from adapters.scan import Identity
from node.console.pages.scans import PAGE_SIZE
from node.records.images import load_images
from node.records.states import State
from node.records.tables import Scan
from tests.node.console.clinic import PASSWORD, Client, cut_short
from tests.node.running import events_of

MARKUP = '<img src=x onerror="alert(1)">'


def item(page, scan):
    return page.locator(".item", has_text=scan["protocol"])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab_to(page, target):
    """Reaches `target` by the Tab key alone."""
    expect(target).to_be_visible()
    for _ in range(300):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("the Tab key never gets there")


def patients_in_pacs(clinic, scan):
    series = [one["uid"] for one in clinic.wait(scan["id"], "delivered")["series"]]
    files = [file for uid in series for file in (clinic.pacs.folder / uid).iterdir()]
    return {pydicom.dcmread(file).PatientID for file in files}


def test_an_operator_gives_a_nameless_exam_its_order_by_keyboard(clinic, open_as):
    patient, _ = clinic.order("Lindqvist^Ingrid"), clinic.order("Haddad^Omar")
    exam = [clinic.scan("held", exam="2.25.1") for _ in range(2)]
    page = open_as("operator")
    expect(item(page, exam[0])).to_contain_text("Whose scan is this?")
    tab_to(page, page.get_by_role("link", name="Assign the exam").first)
    page.keyboard.press("Enter")
    expect(page.get_by_label("The whole exam")).to_be_checked()
    expect(page.locator("img.preview")).to_have_js_property("naturalWidth", 32)
    expect(page.get_by_text("Haddad, Omar")).to_be_visible()
    tab_to(page, page.get_by_role("searchbox"))
    page.keyboard.type("lindq")
    expect(page.get_by_text("Haddad, Omar")).to_be_hidden()
    tab_to(page, page.get_by_role("button", name="Lindqvist"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("This covers 2 scans")).to_be_visible()
    assert {clinic.states()[scan["id"]] for scan in exam} == {"held"}
    tab_to(page, page.get_by_role("button", name="Assign and send"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Assigned 2 scans to Lindqvist, Ingrid.")).to_be_visible()
    for scan in exam:
        assert patients_in_pacs(clinic, scan) == {patient.patient_id}
        assert events_of(clinic.record(scan["id"]), "identified")[-1]["actor"] == "operator"


def test_a_typed_patient_keeps_its_fields_through_a_mistake(clinic, open_as):
    scan = clinic.scan("held")
    page = open_as("operator", f"/scans/{scan['id']}/assign")
    clinic.order("Bystander^Bo")
    for label, text in {
        "Family name": " Ødegård",
        "Given name": "Siv",
        "Patient ID": "T1 ",
    }.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Birth date").fill("2999-01-01")
    page.get_by_label("Given name").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("future")
    page.get_by_label("Birth date").fill("1970-03-04")
    press(page, "Continue")
    expect(page.locator(".compare")).to_contain_text("4 Mar 1970")
    press(page, "Back")
    expect(page.get_by_label("Given name")).to_have_value("Siv")
    press(page, "Continue")
    press(page, "Assign and send")
    assert patients_in_pacs(clinic, scan) == {"T1"}
    assert clinic.record(scan["id"])["patient_name"] == "Ødegård^Siv"


def test_a_correction_takes_a_deliberate_step_and_leaves_a_removal_task(clinic, open_as):
    wrong, right = clinic.order("Müller^Jonas"), clinic.order("Tanaka^Mei")
    scan = clinic.scan("delivered", wrong)
    page = open_as("operator", f"/scans/{scan['id']}")
    page.get_by_role("link", name="Correct patient").click()
    page.get_by_role("button", name="Tanaka").click()
    expect(page.locator(".compare mark").first).to_have_text("Tanaka, Mei")
    expect(page.get_by_text("Images have been sent already")).to_be_visible()
    press(page, "Override and assign")
    expect(page.locator("input:invalid")).to_have_count(1)
    page.locator("[name=override]").evaluate("box => box.required = false")
    press(page, "Override and assign")
    expect(page.get_by_role("alert")).to_contain_text("Tick the box")
    assert clinic.record(scan["id"])["patient_id"] == wrong.patient_id

    page.get_by_label("I have checked").check()
    press(page, "Override and assign")
    task = page.locator(".exam", has_text="In pacs, under Müller, Jonas")
    task.get_by_label("no longer shows").check()
    task.get_by_role("button", name="Confirm removal").click()
    expect(page.get_by_text("1 series is removed")).to_be_visible()
    expect(task).to_have_count(0)
    assert right.patient_id in patients_in_pacs(clinic, scan)
    assert events_of(clinic.record(scan["id"]), "removal confirmed")[0]["actor"] == "operator"


def test_the_start_page_refreshes_but_not_under_a_selection_and_acts_on_several(clinic, open_as):
    page = open_as("operator")
    stopped = [clinic.scan("incomplete", edit=cut_short) for _ in range(2)]
    held = clinic.scan("held")
    for scan in (held, *stopped):
        expect(item(page, scan)).to_be_visible()
    for scan in (held, *stopped):
        item(page, scan).get_by_role("checkbox").check()
    bar = page.get_by_role("form", name="The ticked scans")
    expect(bar.get_by_role("button", name="Acknowledge")).to_be_hidden()
    item(page, held).get_by_role("checkbox").uncheck()
    late = clinic.scan("held")
    expect(page.get_by_text("Something here has changed")).to_be_visible()
    expect(item(page, late)).to_have_count(0)
    bar.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_text("Acknowledged 2 scans.")).to_be_visible()
    expect(item(page, stopped[0])).to_have_count(0)

    for scan in (held, late):
        item(page, scan).get_by_role("checkbox").check()
    press(page, "Cancel scans")
    page.get_by_label("Why").fill("a test of the coil")
    press(page, "Cancel scans")
    for scan in (held, late):
        last = events_of(clinic.wait(scan["id"], "cancelled"), "state")[-1]
        assert (last["actor"], last["data"]["reason"]) == ("operator", "a test of the coil")


def test_a_stale_page_neither_cancels_nor_assigns(clinic, open_as):
    scan, first = clinic.scan("held"), clinic.order("First^Choice")
    clinic.order("Second^Choice")
    cancelling = open_as("operator", f"/scans/{scan['id']}")
    press(cancelling, "Cancel scan")
    assigning = open_as("admin", f"/scans/{scan['id']}/assign")
    assigning.get_by_role("button", name="Second").click()
    expect(assigning.get_by_text("This covers 1 scan")).to_be_visible()
    assert clinic.run("scan", "assign", scan["id"], "--order", first.accession).status == 0
    press(cancelling, "Cancel scan")
    press(assigning, "Assign and send")
    for page in (cancelling, assigning):
        expect(page.get_by_role("alert")).to_contain_text("changed")
    assert patients_in_pacs(clinic, scan) == {first.patient_id}


def test_an_operator_resends_reprocesses_and_tests_the_peers(clinic, open_as):
    scan = clinic.scan("delivered", clinic.order("Again^Anna"))
    page = open_as("operator", f"/scans/{scan['id']}")
    press(page, "Resend")
    page.get_by_label("Destination").select_option("pacs")
    press(page, "Resend")
    expect(page.get_by_text("Sending 1 scan again.")).to_be_visible()
    assert events_of(clinic.wait(scan["id"], "delivered"), "resend")[0]["actor"] == "operator"
    page.reload()
    press(page, "Reprocess")
    page.get_by_label("Method").select_option("zero-filled")
    press(page, "Reprocess")
    expect(page.locator("#way")).to_contain_text("ZERO-FILLED")

    page.get_by_role("link", name="Node", exact=True).click()
    press(page, "Test pacs")
    expect(page.get_by_text("takes MR images")).to_be_visible()
    press(page, "Test the worklist")
    expect(page.get_by_text("answers queries")).to_be_visible()
    expect(page.locator("#drift img")).not_to_have_js_property("naturalWidth", 0)


def test_a_doubtful_ai_series_is_sent_or_kept_back_only_after_a_question(
    clinic, open_as, monkeypatch
):
    monkeypatch.setattr("recon_core.methods.base.MAX_NOISE_WITH_ACCELERATION", 0)
    scan = clinic.scan("held", clinic.order("Noisy^Nora"), "ai", slices=1)
    page = open_as("operator")
    expect(item(page, scan)).to_contain_text("The AI image is in doubt.")
    item(page, scan).get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_text("is then not sent")).to_be_visible()
    page.get_by_role("link", name="Back").click()
    item(page, scan).get_by_role("button", name="Send AI series").click()
    expect(page.get_by_text("It may show what is not there")).to_be_visible()
    assert clinic.states()[scan["id"]] == "held"
    press(page, "Send AI series")
    assert events_of(clinic.wait(scan["id"], "delivered"), "ai released")[0]["actor"] == "operator"


def greys(page):
    """What each pane shows, [rows, columns]."""
    read = """canvas => [...canvas.getContext("2d").getImageData(0, 0, 32, 32).data]"""
    canvases = page.locator("canvas").all()
    return [np.reshape(canvas.evaluate(read), (32, 32, 4))[..., 0] for canvas in canvases]


def test_a_viewer_reads_the_stored_pixels_without_asking_the_server_again(clinic, open_as):
    scan = clinic.scan("delivered", clinic.order("Seen^Sara"), "ai", slices=3)
    with clinic.database.read() as session:
        rows = session.get_one(Scan, scan["id"]).last_run.reconstructions
        ai, sense = (load_images(clinic.data, row) for row in rows)
    page = open_as("viewer", f"/scans/{scan['id']}")
    captions = page.locator(".panes figcaption")
    expect(captions).to_have_text(["AI: BiasRecon", "Conventional: SENSE", "Difference × 5"])
    expect(page.locator(".panes figure").first.locator(".side")).to_have_text(["A", "L", "P", "R"])
    expect(page.get_by_text("has learned from other images")).to_be_visible()
    expect(page.locator("main form[method=post]")).to_have_count(0)
    page.route("**/images/*", lambda route: route.abort())

    def check(index, width=1.0):
        expect(page.locator(".place")).to_have_text([f"Slice {index + 1} of 3"] * 3)
        centre, stored_width = ai.facts.window
        first, second = (s.pixels[index] * (ai.facts.scale / s.facts.scale) for s in (ai, sense))
        slope = 1 / (width * stored_width)
        wanted = [(first - centre) * slope + 0.5, (second - centre) * slope + 0.5]
        for shown, image in zip(
            greys(page), [*wanted, 5 * slope * abs(first - second)], strict=True
        ):
            assert np.abs(shown - 255 * image.clip(0, 1)).max() <= 1

    check(1)
    page.keyboard.press("ArrowDown")
    check(2)
    page.locator("canvas").nth(1).hover()
    page.mouse.wheel(0, -100)
    check(1)
    page.keyboard.press("Home")
    page.keyboard.press("w")
    check(0, width=1.1)
    page.keyboard.type("+2")
    expect(captions.nth(0)).to_be_hidden()
    expect(page.locator("canvas").nth(1)).to_have_css("transform", "matrix(1.25, 0, 0, 1.25, 0, 0)")
    page.keyboard.press("r")
    check(0)


def test_the_viewer_plays_the_frames_of_one_slice_at_a_time(clinic, open_as):
    def as_cine(raw):
        counters = raw.heads["idx"]
        counters["phase"], counters["slice"] = counters["slice"] % 3, counters["slice"] // 3
        raw.heads["position"][:, 2] = 5.0 * counters["slice"]
        raw.xml = re.sub(rb"<slice>.*</slice>", b"", raw.xml, flags=re.S)
        return raw

    scan = clinic.scan("held", slices=6, edit=as_cine)
    page = open_as("viewer", f"/scans/{scan['id']}")
    place = page.locator(".place")
    expect(place).to_contain_text("Slice 2 of 2, frame 1 of 3")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowUp")
    expect(place).to_contain_text("Slice 1 of 2, frame 3 of 3")
    page.keyboard.press("Space")
    page.wait_for_function("() => /frame 2/.test(document.querySelector('.place').textContent)")
    press(page, "Pause")
    expect(place).to_contain_text("Slice 1 of 2")

    [file] = clinic.data.glob(f"images/{scan['id']}/*/*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + b"\1")
    page.reload()
    expect(page.get_by_text("Their file is missing or damaged")).to_be_visible()
    file.write_bytes(whole)


def test_a_viewer_searches_pages_and_exports_but_gets_no_button(clinic, open_as):
    patient = clinic.order("Åkesson^Märta")
    found, held = clinic.scan("delivered", patient), clinic.scan("held")
    with clinic.database.write() as session:
        for number in range(PAGE_SIZE + 2):
            session.add(Scan(id=f"old-{number:03}", state=State.SKIPPED, protocol=f"old{number}"))
    page = open_as("viewer")
    expect(item(page, held)).to_be_visible()
    expect(page.locator("main").locator("button, input, .button")).to_have_count(0)

    page.get_by_role("link", name="Scans", exact=True).click()
    links = page.locator("tbody a")
    for typed in ("märta åkes", f" {patient.patient_id} ", patient.accession):
        with page.expect_navigation():
            page.get_by_role("searchbox").fill(typed)
            page.keyboard.press("Enter")
        expect(links).to_have_text([found["protocol"]])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    [row] = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["id"], row["patient_name"]) == (found["id"], patient.patient_name)

    page.goto("/scans?protocol=old")
    newest = links.all_inner_texts()
    page.get_by_role("link", name="Older").click()
    expect(links).to_have_text(["old1", "old0"])
    page.get_by_role("link", name="Newer").click()
    expect(links).to_have_text(newest)
    assert len(newest) == PAGE_SIZE
    page.goto(f"/scans?q={found['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Åkesson, Märta")
    with clinic.database.write() as session:
        session.query(Scan).where(Scan.id.startswith("old-")).delete()


def test_the_models_page_leads_to_the_scans_that_a_model_made(clinic, open_as):
    ai, plain = (clinic.scan("held", protocol=name, slices=1) for name in ("ai", "plain"))
    page = open_as("viewer", "/models")
    expect(page.get_by_text(ai["runs"][0]["reconstructions"][0]["model_sha256"])).to_be_visible()
    expect(page.get_by_text("How it was trained")).to_be_visible()
    page.get_by_role("link", name="reconstruction").click()
    expect(page.get_by_text(ai["protocol"])).to_be_visible()
    expect(page.get_by_text(plain["protocol"])).to_have_count(0)


def test_an_admin_ends_a_login_and_changes_the_own_password(clinic, open_as):
    name, other = clinic.add_user("admin"), clinic.add_user("operator")
    theirs, page = open_as(other, "/scans"), open_as(name, "/account")
    elsewhere = Client(clinic.url, name)
    page.get_by_role("row", name=other).get_by_role("button", name="Disable").click()
    expect(theirs.get_by_text("Your login has ended")).to_be_visible()

    page.get_by_label("Present password").fill(PASSWORD)
    page.get_by_label("New password").fill("quite another")
    page.get_by_label("again").fill("quite another")
    press(page, "Change password")
    expect(page.get_by_text("Your password is changed")).to_be_visible()
    assert not elsewhere.is_in and elsewhere.log_in(name, "quite another").ok
    press(page, "Log out")
    page.wait_for_url("/login")
    page.go_back()
    expect(page.get_by_role("button", name="Log in")).to_be_visible()


def test_text_from_a_header_or_the_worklist_stays_text_on_every_page(clinic, open_as):
    order = clinic.order(f"{MARKUP.replace('=', '')}^x")
    patient = replace(order, patient_id=MARKUP, accession="<b>1</b>")
    scan = clinic.scan("held", patient, MARKUP)
    clinic.scan("held", Identity("ID\u202e1", "Turned^Text"))
    page = open_as("operator")
    expect(page.get_by_text("ID\\u202e1").first).to_be_visible()
    for path in ("/", "/scans", "/node", f"/scans/{scan['id']}", f"/scans/{scan['id']}/assign"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("img[src=x], main b")).to_have_count(0)
    page.get_by_role("button", name=order.accession).click()
    expect(page.locator(".compare")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x], main b")).to_have_count(0)
