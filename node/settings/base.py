"""What every section of the configuration shares."""

from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

config_folder: ContextVar[Path] = ContextVar("config_folder")


def _beside_config(path: Path) -> Path:
    return config_folder.get(Path.cwd()) / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path. A relative one starts at the configuration file's folder."""

Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel):
    """A table of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
