"""Libraries that only the research features need."""

from importlib.util import find_spec

from recon_core.types import SetupError


def require_research(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise SetupError(f"this needs {', '.join(missing)}: pip install '.[research]' in the clone")
