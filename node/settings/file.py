"""The whole configuration, and how it is read."""

import re
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from node.delivery.settings import Destination, Dicom, Rule, Worklist, check_routing
from node.errors import NodeError
from node.intake.settings import Limits, Listener, ScannerEntry, Watch
from node.settings.base import ConfigPath, config_folder
from node.settings.sections import Cluster, Monitoring, Reconstruction, Storage

_POSTGRESQL_URL = r"postgres(ql)?(\+psycopg)?://(.*@)?(\[.*\]|[^:/@]*)(:\d+)?/.+"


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
    reconstruction: Reconstruction = Reconstruction()
    cluster: Cluster | None = None
    worklist: Worklist | None = None
    dicom: Dicom = Dicom()
    destinations: tuple[Destination, ...] = ()
    rules: tuple[Rule, ...] = ()
    storage: Storage = Storage()
    monitoring: Monitoring | None = None

    @property
    def scratch_dir(self) -> Path:
        """Work in progress. The node empties it at each start, so its name is no one else's."""
        return self.data_dir / "biasrecon-scratch"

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


def load_settings(file: Path) -> Settings:
    """Reads and checks a configuration file. Raises NodeError that names each faulty key."""
    token = config_folder.set(file.absolute().parent)
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if unknown := [key for key in keys if key not in Settings.model_fields]:
            raise NodeError(f"{file}: unknown key {unknown[0]}")
        return Settings(**keys)
    except UnicodeDecodeError:
        raise NodeError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, SettingsError) as error:
        raise NodeError(f"{file}: {error}") from None
    except ValidationError as error:
        raise NodeError(f"{file}: {'; '.join(map(_describe, error.errors()))}") from None
    finally:
        config_folder.reset(token)


def _describe(error: ErrorDetails) -> str:
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        return f"unknown key {key}"
    if error["type"] == "missing":
        return f"{key} is missing"
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
