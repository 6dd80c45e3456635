"""The whole configuration, and how it is read."""

import json
import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from string import Template
from typing import Any, Self

from pydantic import SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from adapters.mrd.limits import Limits
from node.errors import NodeError
from node.settings.base import SCRATCH, ConfigPath, config_folder
from node.settings.console import Console, Notification
from node.settings.delivery import Destination, Dicom, Rule, Worklist, check_routing
from node.settings.intake import Listener, ScannerEntry, Watch
from node.settings.sections import Cluster, Monitoring, ReconstructionSettings, Storage

_POSTGRESQL_URL = r"postgres(ql)?(\+psycopg)?://(.*@)?(\[.*\]|[^:/@]*)(:\d+)?/.+"
_TOML_HINT = 'text needs "straight quotes", and true and false are in lower case'
# By the type of pydantic's error, whose own words are Python's and not TOML's.
_WANTED = {
    "string_type": "must be text in quotes",
    "model_type": "must be one table, with single [brackets] around its name",
    "tuple_type": 'must be a list: values as ["a", "b"], or tables with [[double]] brackets',
    "ip_any_network": 'must be an address or a whole network, such as "10.1.4.7" or "10.1.4.0/24"',
}


class Settings(BaseSettings):
    """`BIASRECON_LISTENER__PORT` in the environment overrides `port` under `[listener]`."""

    model_config = SettingsConfigDict(
        env_prefix="BIASRECON_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    data_dir: ConfigPath
    database: SecretStr | None = None
    listener: Listener = Listener()
    watch: Watch | None = None
    scanners: tuple[ScannerEntry, ...] = ()
    limits: Limits = Limits()
    reconstruction: ReconstructionSettings = ReconstructionSettings()
    cluster: Cluster | None = None
    worklist: Worklist | None = None
    dicom: Dicom = Dicom()
    destinations: tuple[Destination, ...] = ()
    rules: tuple[Rule, ...] = ()
    storage: Storage = Storage()
    monitoring: Monitoring | None = None
    console: Console | None = None
    notifications: tuple[Notification, ...] = ()

    @property
    def scratch_dir(self) -> Path:
        """Work in progress. The node empties it at each start, so its name is no one else's."""
        return self.data_dir / SCRATCH

    def destination(self, name: str) -> Destination | None:
        return next((entry for entry in self.destinations if entry.name == name), None)

    def for_audit(self) -> dict[str, Any]:
        """What differs from the defaults. The database's address may hold a password."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"database"})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        *_: Any,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("database")
    @classmethod
    def _is_postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.fullmatch(_POSTGRESQL_URL, url.get_secret_value()):
            raise ValueError(
                "must be like postgresql://USER:PASSWORD@HOST:PORT/NAME; leave it out for SQLite"
            )
        return url

    @model_validator(mode="after")
    def _routes_exist(self) -> Self:
        check_routing(self.destinations, self.rules)
        return self


def load_settings(file: Path, prefix: str = "BIASRECON_") -> Settings:
    """Reads and checks a configuration file. Raises NodeError that names each faulty key.

    Variables whose names start with `prefix` override it.
    """
    token = config_folder.set(file.absolute().parent)
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if unknown := [key for key in keys if key not in Settings.model_fields]:
            raise NodeError(f"{file}: unknown key {unknown[0]}{_suggestion(unknown[0])}")
        _check_environment(prefix)
        return Settings(**keys, _env_prefix=prefix)  # type: ignore[call-arg]
    except UnicodeDecodeError:
        raise NodeError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise NodeError(f"{file}: not TOML: {error}; {_TOML_HINT}") from None
    except SettingsError as error:
        raise NodeError(f"{file}: {error}") from None
    except ValidationError as error:
        raise NodeError(f"{file}: {'; '.join(map(_describe, error.errors()))}") from None
    finally:
        config_folder.reset(token)


def _check_environment(prefix: str) -> None:
    for name in os.environ:
        table = re.match(f"{prefix.lower()}(.*?)__", name.lower())
        if table and table[1] not in Settings.model_fields:
            raise NodeError(f"the variable {name} names no table{_suggestion(table[1])}")


def _suggestion(key: str) -> str:
    schema = Settings.model_json_schema()
    known = {name for table in (schema, *schema["$defs"].values()) for name in table["properties"]}
    if key in known:
        return " (it belongs under another table's heading, or above the first)"
    return "".join(f" (did you mean {near}?)" for near in get_close_matches(key.lower(), known, 1))


def _describe(error: ErrorDetails) -> str:
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in error["loc"])[1:]
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {key}{_suggestion(str(error['loc'][-1]))}"
    if error["type"] == "missing":
        return f"{key} is missing"
    message = _WANTED.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{key}: {message}" if key else message


def fill_template(**values: Path | str | int) -> str:
    """The commented file that a new node starts from. JSON writes these values as TOML does."""
    template = Path(__file__).with_name("template.toml").read_text("utf-8")
    return Template(template).substitute(
        {key: json.dumps(value, ensure_ascii=False, default=str) for key, value in values.items()}
    )
