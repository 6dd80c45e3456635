"""The templates that the console shares, and the audit's pages: single files that load nothing."""

from base64 import b64encode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from node.text import as_text


def templates(*packages: str) -> Environment:
    """The audit's templates, and those of `packages`. All values are escaped."""
    loaders = [PackageLoader(package) for package in (*packages, "node.audit")]
    environment = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader("node.audit", "static")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["text"] = as_text
    return environment


def render(template: str, **values: object) -> str:
    return templates().get_template(template).render(values)


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + b64encode(png).decode()
