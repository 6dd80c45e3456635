"""A sampling mask as a small JSON value, which outlives the raw data."""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack_mask(mask: NDArray[np.bool_]) -> dict[str, Any]:
    bits = b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()
    return {"shape": list(mask.shape), "fraction": float(mask.mean()), "bits": bits}


def unpack_mask(record: dict[str, Any]) -> NDArray[np.bool_]:
    packed = np.frombuffer(zlib.decompress(b64decode(record["bits"])), np.uint8)
    bits = np.unpackbits(packed, count=int(np.prod(record["shape"])))
    return bits.reshape(record["shape"]).astype(bool)
