import re
import tomllib
from itertools import takewhile

import pytest

from node.settings.file import Settings
from tests.docs.pages import (
    FENCED,
    PAGES,
    ROOT,
    blocks,
    mentioned_commands,
    section,
    shown_commands,
)
from tests.node.commands import biasrecon

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", FENCED.sub("", target.read_text()))
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_every_command_and_option_in_the_manual_exists():
    text = "\n".join(page.read_text() for page in PAGES)
    commands = {*map(tuple, shown_commands(text) + mentioned_commands(text))}
    assert len(commands) > 40
    for words in commands:
        names = list(takewhile(lambda word: not word.startswith("-"), words))
        output = biasrecon(*names, "--help", *words[len(names) :])
        assert output.status == 0, (words, output.err)


def test_every_configuration_snippet_loads():
    rest = tomllib.loads((ROOT / "deploy/biasrecon.toml").read_text())
    snippets = [block for page in PAGES for block in blocks(page.read_text(), "toml")]
    assert len(snippets) > 10
    for snippet in map(tomllib.loads, snippets):
        if "converters" in snippet.get("watch", ()):
            snippet["watch"] |= rest["watch"]
        Settings(**rest | snippet)


def test_every_setting_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    schema = Settings.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table["properties"]}
    assert not {key for key in keys if not re.search(rf"[`.\[]{key}[`\]]|\b{key} = ", text)}


def test_every_python_snippet_runs(capsys):
    for page in PAGES:
        for snippet in blocks(page.read_text(), "python"):
            exec(snippet, {})
    assert capsys.readouterr().out.startswith("(1, ")


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((.*?)\)", section("README.md", "Manual"))
    assert {ROOT / path for path in listed} == {*PAGES} - {ROOT / "README.md"}


def test_the_architecture_page_gives_the_import_rules_and_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    linter = project["tool"]["importlinter"]
    rules = re.findall("(?m)^- (.*)", section("docs/architecture.md", "Import rules"))
    assert rules == [contract["name"] for contract in linter["contracts"]]

    places = section("docs/architecture.md", "Where a change belongs")
    named = {ROOT / path for path in re.findall(r"`(\w+/[\w/.]*)`", places)}
    assert all(path.exists() for path in named)
    packages = (ROOT.glob(f"{root}/*/__init__.py") for root in linter["root_packages"])
    assert {file.parent for files in packages for file in files} <= named
