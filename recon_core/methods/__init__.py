"""The reconstruction methods by name. Each is imported only when it is asked for."""

from pkgutil import resolve_name
from typing import get_args

from recon_core.methods.base import Reconstructor
from recon_core.types import Denoising, InputError, Options

RECONSTRUCTORS = {
    "biasrecon": "recon_core.methods.biasrecon.method:BiasRecon",
    "biasrecon-paper": "recon_core.methods.paper:Paper",
    "sense": "recon_core.methods.linear:RegularisedSense",
    "zero-filled": "recon_core.methods.linear:ZeroFilled",
    "dds": "recon_core.methods.dds:Dds",
    "l1-wavelet": "recon_core.methods.sparsity:L1Wavelet",
    "tv": "recon_core.methods.sparsity:TotalVariation",
    "convdecoder": "recon_core.methods.convdecoder:ConvDecoder",
    "modl": "recon_core.methods.modl:MoDLReconstructor",
}


def load_method(options: Options) -> Reconstructor:
    if options.method not in RECONSTRUCTORS:
        known = ", ".join(RECONSTRUCTORS)
        raise InputError(f"there is no method '{options.method}'; choose from {known}")
    if options.denoising not in (levels := get_args(Denoising)):
        raise InputError(f"denoising is {', '.join(levels)}, and not '{options.denoising}'")
    return resolve_name(RECONSTRUCTORS[options.method])(options)
