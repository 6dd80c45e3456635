"""What every section of the configuration shares."""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

SCRATCH = "biasrecon-scratch"
"""The one folder in `data_dir` that the node empties. No user would have one of this name."""

config_folder: ContextVar[Path] = ContextVar("config_folder")


def _beside_config(path: object) -> Path:
    if not isinstance(path, str | Path) or not str(path).strip():
        raise ValueError("must be a path in quotes, and not empty")
    return config_folder.get(Path.cwd()) / os.path.expanduser(path)  # noqa: PTH111 (never raises)


ConfigPath = Annotated[Path, BeforeValidator(_beside_config)]
"""A path. A relative one starts at the configuration file's folder."""

Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]


class Section(BaseModel):
    """A table of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _only_switches_take_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        """`keep_raw_days = false` would otherwise mean 0 days."""
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("is not a switch: give it a value, or leave it out")
        return value
