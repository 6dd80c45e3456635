"""A scanner's gradient coefficients, from the text file that Siemens calls `coeff.grad`."""

import hashlib
import re
from pathlib import Path

from recon_core.finishing.distortion import GradientCoil, Harmonic
from recon_core.types import SetupError

MAX_BYTES = 2**20
MAX_DEGREE = 40
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
_RADIUS = re.compile(rf"({_NUMBER})\s*m\s*=\s*R0\b", re.IGNORECASE)
_TERM_START = re.compile(r"(\d+\s*)?[AB]\s*\(", re.IGNORECASE)
_TERM = re.compile(
    rf"(?:\d+\s*)?([AB])\s*\(\s*(\d\d?)\s*,\s*(\d\d?)\s*\)\s*({_NUMBER})\s*([xyz])", re.IGNORECASE
)


def read_gradient_coil(path: Path) -> GradientCoil:
    """Raises SetupError unless every term can be read, as one left out would distort."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SetupError(f"cannot read the gradient file {path}: {error.strerror}") from None
    radius_mm, harmonics = 0.0, {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        line = line.partition("#")[0].strip()
        if radius := _RADIUS.match(line):
            radius_mm = 1000 * float(radius[1])
        elif _TERM_START.match(line):
            harmonic = _harmonic(line)
            if harmonic is None or harmonic[:-1] in harmonics:
                raise SetupError(
                    f"line {number} of the gradient file {path} "
                    + ("repeats a term" if harmonic else "is no term like `1 A( 3, 0) -0.05 z`")
                )
            harmonics[harmonic[:-1]] = harmonic
    if len(content) > MAX_BYTES or not 20 <= radius_mm <= 1000:
        raise SetupError(
            f"{path} is no Siemens gradient file in ASCII or UTF-8, with a line like `0.25 m = R0`"
        )
    if missing := [name for axis, name in enumerate("xyz") if all(h[0] != axis for h in harmonics)]:
        raise SetupError(f"the gradient file {path} has no term for {missing[0]}: is it cut off?")
    return GradientCoil(radius_mm, tuple(harmonics.values()), hashlib.sha256(content).hexdigest())


def _harmonic(line: str) -> Harmonic | None:
    if not (term := _TERM.fullmatch(line.lower())):
        return None
    degree, order, coefficient = int(term[2]), int(term[3]), float(term[4])
    if not order <= degree <= MAX_DEGREE:
        return None
    return Harmonic(
        "xyz".index(term[5]), "A" if term[1] == "a" else "B", degree, order, coefficient
    )
