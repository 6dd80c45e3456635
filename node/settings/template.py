"""The commented configuration that a new node starts from."""

import json
from pathlib import Path
from string import Template


def fill_template(**values: Path | str | int) -> str:
    """The file's text. JSON writes strings and integers as TOML does."""
    template = Path(__file__).with_suffix(".toml").read_text("utf-8")
    return Template(template).substitute(
        {key: json.dumps(value, ensure_ascii=False, default=str) for key, value in values.items()}
    )
