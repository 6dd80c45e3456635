import pytest
from playwright.sync_api import expect, sync_playwright

from adapters.pacs.embedded import EmbeddedPacs, EmbeddedWorklist
from node.actions.accounts import Role
from tests.node.console.clinic import PASSWORD, Clinic, launch_chromium

PATIENCE_MS = 60_000


@pytest.fixture(scope="package")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with EmbeddedPacs(folder / "pacs") as pacs, EmbeddedWorklist([]) as worklist:
        clinic = Clinic(folder / "site", pacs, worklist)
        with clinic.inline():
            for role in Role:
                clinic.add_user(role, name=role)
            yield clinic


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def open_as(browser, clinic):
    """Logs a new browser in, by keyboard. A script's error or a blocked load fails the test."""
    contexts, faults = [], []

    def note(message):
        if message.type == "error" and "status of 4" not in message.text:
            faults.append(message.text)

    def log_in(name, path="/"):
        contexts.append(browser.new_context(base_url=clinic.url))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", note)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto(path)
        expect(page.get_by_label("Name")).to_be_focused()
        page.keyboard.type(name)
        page.keyboard.press("Tab")
        page.keyboard.type(f"{PASSWORD}\n")
        page.wait_for_url(path)
        return page

    yield log_in
    for context in contexts:
        context.close()
    assert not faults
