"""The settings for the ways in, and for the scanners that use them."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from node.settings.base import ConfigPath, Endpoint, Port, Seconds, Section


class ListenerTls(Section):
    """With `ca`, a client must show a certificate which that authority has signed."""

    certificate: ConfigPath
    key: ConfigPath | None = None
    ca: ConfigPath | None = None


class Listener(Endpoint):
    port: Port = 9002
    tls: ListenerTls | None = None
    connections: Annotated[int, Field(ge=1)] = 32
    idle_s: Seconds = 3600
    return_images: bool = False
    return_timeout_s: Seconds = 600


class Converter(Section):
    """A program that turns the vendor files matching `pattern` into MRD."""

    pattern: str
    command: tuple[str, ...]
    timeout_s: Seconds = 600

    @field_validator("command")
    @classmethod
    def _names_both_files(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        for name in ("{input}", "{output}"):
            if not any(name in argument for argument in command[1:]):
                raise ValueError(f"one argument must hold {name}")
        return command


class Watch(Section):
    path: ConfigPath
    settle_s: Seconds = 2
    patience_s: Seconds = 300
    ignore: tuple[str, ...] = ()
    delete: bool = False
    converters: tuple[Converter, ...] = ()


class ScannerEntry(Section):
    """One scanner, told from the others by what its headers say."""

    name: str = ""
    vendor: str = ""
    model: str = ""
    serial: str = ""
    station: str = ""
    orientation_verified: bool = False
    fft_sign: Literal[1, -1] | None = None
    tick_ms: Annotated[float, Field(gt=0, le=1000)] | None = None
    gradient_file: ConfigPath | None = None
    positions_from_isocentre: bool = False
    use_prescan: bool = False

    @model_validator(mode="after")
    def _names_a_scanner(self) -> Self:
        if not (self.vendor or self.model or self.serial or self.station):
            raise ValueError(
                "say which scanner this is, by its serial, station, model or vendor; "
                "`biasrecon inspect FILE` prints them"
            )
        return self
