"""The sections for reconstruction, storage and monitoring."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from adapters.dicom.names import DEFAULT_TEMPLATE, check_template
from node.settings.base import ConfigPath, Endpoint, Port, Section, is_loopback
from recon_core.types import Denoising, Method, Options


class ReconstructionSettings(Section):
    method: Method = "biasrecon"
    conventional: bool = True
    fpc: bool = True
    rpa: bool = True
    model: ConfigPath | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] | None = None
    seed: NonNegativeInt = 0
    denoising: Denoising = "medium"
    series_name: Annotated[str, AfterValidator(check_template)] = DEFAULT_TEMPLATE
    stall_s: PositiveFloat = 600

    def options(self, method: Method | None = None, denoising: Denoising | None = None) -> Options:
        """`model` belongs to the configured method. Any other takes its packaged weights."""
        model = self.model if method in (None, self.method) else None
        method, denoising = method or self.method, denoising or self.denoising
        return Options(method, self.fpc, self.rpa, model, self.device, self.seed, denoising)


class Cluster(Section):
    """A Dask scheduler whose workers solve the batches."""

    address: Annotated[str, Field(pattern=r"^(tcp|tls)://.+:\d+$")]
    ca: ConfigPath | None = None
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None

    @model_validator(mode="after")
    def _encrypted_unless_local(self) -> Self:
        address = urlsplit(self.address)
        if address.scheme == "tcp" and not is_loopback(address.hostname or ""):
            raise ValueError("a cluster on another machine needs a tls:// address")
        if address.scheme == "tls" and not (self.ca and self.certificate and self.key):
            raise ValueError("a tls:// address needs ca, certificate and key")
        return self


class Storage(Section):
    min_free_gb: NonNegativeFloat = 2
    keep_raw_days: Annotated[float, Field(ge=0, le=36500)] | None = None
    remove_uncommitted: bool = False

    @property
    def min_free_bytes(self) -> int:
        return round(self.min_free_gb * 1e9)


class Monitoring(Endpoint):
    port: Port = 9102
