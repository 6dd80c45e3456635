"""The manual, cut into what a test can try."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def blocks(text, *languages):
    return [textwrap.dedent(body) for kind, body in FENCED.findall(text) if kind in languages]


def section(page, title):
    return (ROOT / page).read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]


def shown_commands(text):
    """The arguments of each `biasrecon` command in a shell block."""
    script = "".join(blocks(text, "sh", "console")).replace("\\\n", "")
    start = r"(?m)^(?:\$ |sudo -u \w+ |docker compose exec node |torchrun .* )?biasrecon (.*)"
    return [shlex.split(line, comments=True) for line in re.findall(start, script)]


def mentioned_commands(text):
    """The arguments of each one in a sentence or a table. They may be incomplete."""
    spans = re.findall("`([^`]*)`", FENCED.sub("", text))
    return [shlex.split(span)[1:] for span in spans if re.match(r"biasrecon\s", span)]
