"""The report: one HTML file that needs no network."""

import base64
import hashlib
import os
from importlib.resources import files
from pathlib import Path

import jinja2

from stamapper.errors import InputError
from stamapper.explain.source import Annotated, as_result
from stamapper.outputs.atomic import atomic, check_place
from stamapper.plots import content, style
from stamapper.plots.points import map_data


def check_report(path: str | os.PathLike[str], inputs: list[Path]) -> None:
    """Refuse a path for the report before any work is done."""
    check_place(path, inputs)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, and {path} does not.")


def report(
    result: Annotated, path: str | os.PathLike[str], *, title: str = "Cell-type annotation", key: str = "stamapper"
) -> Path:
    """Write a report on a Result, an annotated AnnData or an annotated .h5ad file, and return its path."""
    check_report(path, [Path(result)] if isinstance(result, str | os.PathLike) else [])
    result = as_result(result, key)
    if result.cells.empty:
        raise InputError("The result has no cells to report on.")
    colours = style.colours(result)
    labels = content.labels(result)
    script = files(__package__).joinpath("page", "map.js").read_text(encoding="utf-8")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": "{:,}".format, "percent": _percent}
    page = templates.get_template("report.html").render(
        title=title,
        info=result.info,
        colours=colours,
        style=style,
        labels=labels,
        statuses=result.column("status").value_counts().reindex(style.STATUSES, fill_value=0).to_dict(),
        n_cells=len(result.cells),
        sections=content.section_bars(result),
        map=map_data(result, {label["name"]: colours[label["name"]] for label in labels}),
        confusable=content.confusable(result),
        evidence=content.evidence(result),
        modules=content.modules(result),
        settings=content.settings(result),
        versions=content.versions(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path)


def _percent(share: float) -> str:
    """Never 0% or 100% for a share that is neither."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"
