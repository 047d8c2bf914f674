"""Cells in the tissue, and cells and genes in their embeddings."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from stamapper.errors import InputError, listed
from stamapper.explain import composition
from stamapper.explain.embeddings import gene_embedding, joint_embedding
from stamapper.explain.genes import central_genes
from stamapper.explain.source import Annotated, as_result, check_count
from stamapper.plots import canvas, style
from stamapper.result import Result

MOST_SECTIONS = 48
PANEL = (4.6, 4.4)


def tissue(
    data: Annotated,
    color: str = "label",
    *,
    sections: str | Iterable[str] | None = None,
    groups: str | Iterable[str] | None = None,
    palette: Mapping[str, Any] | None = None,
    size: float | None = None,
    ncols: int = 3,
    ax: Axes | Iterable[Axes] | None = None,
    key: str = "stamapper",
) -> Figure:
    """Map the cells, one panel a section, with y pointing down as in an image.

    Parameters
    ----------
    color
        A column of ``result.cells`` without its prefix (label, status, confidence, ...), ``module_3`` for a
        module's score, or a reference type for its probability.
    sections, groups
        The sections to draw, and the labels to colour while the others fade. By default, all.
    """
    result = as_result(data, key)
    check_count("ncols", ncols)
    if result.coordinates is None:
        raise InputError("The query has no coordinates in obsm['spatial'], so there is no map. Try pl.umap.")
    values, section = _values(result, color), composition.sections(result)
    shown = _among(sections, section.categories, "section")
    if len(shown) > MOST_SECTIONS:
        raise InputError(f"There are {len(shown)} sections. Choose up to {MOST_SECTIONS} with sections=.")
    colours: dict[str, Any] = {}
    faded = np.zeros(len(values), dtype=bool)
    if isinstance(values.dtype, pd.CategoricalDtype):
        known = style.palette(values.cat.categories) | (style.STATUSES if color == "status" else style.colours(result))
        wanted = set(values.dropna().unique()) & set(_among(groups, values.cat.categories, "group"))
        colours = {
            name: (palette or {}).get(name, known[name]) for name in style.in_order(known, result) if name in wanted
        }
        paint, faded, scale = canvas.painted(values, colours), ~values.isin(colours).to_numpy(), {}
    else:
        paint = values.to_numpy()
        low, high = np.nanquantile(paint, [0.01, 0.99]) if color.startswith("module_") else (0, 1)
        ramp = style.CONFIDENCE if color == "confidence" else style.STRENGTH
        scale = {"vmin": low, "vmax": high, "cmap": LinearSegmentedColormap.from_list(color, ramp)}
    first = pd.DataFrame(result.coordinates[section == shown[0], :2])
    wide, high = (first.max() - first.min()).fillna(1).clip(lower=1e-9)
    least = canvas.ROW * min(len(colours), canvas.LEGEND_ROWS) / np.ceil(len(shown) / ncols)
    shape = PANEL[0], max(PANEL[0] * np.clip(high / wide, 0.4, 1.4), least) + 0.3
    figure, axes = canvas.panels(ax, shape, len(shown), ncols, canvas.legend_width(colours) or 0.8)
    for panel, name in zip(axes, shown, strict=True):
        area = size or canvas.dot_size(panel, result.coordinates[section == name], 0.6)
        for cells in ((section == name) & faded, (section == name) & ~faded):
            drawn = canvas.scatter(panel, result.coordinates[cells], paint[cells], area, name, **scale)
        panel.yaxis.set_inverted(True)
    if scale:
        canvas.colour_bar(max(axes, key=lambda panel: panel.get_position().x1), drawn, color)
    else:
        canvas.legend(axes, colours, ax is None)
    return figure


def _values(result: Result, color: str) -> pd.Series:
    choices = {
        **dict(result.probabilities.items()),
        **dict(result.modules.add_prefix("module_").items()),
        **{str(name).removeprefix(f"{result.key}_"): column for name, column in result.cells.items()},
    }
    if color not in choices:
        raise InputError(f"There is no {color!r} to colour by. Choose from: {listed(reversed(choices), 30)}.")
    return choices[color]


def _among(wanted: str | Iterable[str] | None, names: Iterable[str], kind: str) -> list[str]:
    names = list(names)
    chosen = names if wanted is None else [str(name) for name in np.atleast_1d(pd.Series(wanted))]
    absent = [name for name in chosen if name not in names]
    if absent or not chosen:
        raise InputError(f"There is no {kind} {listed(absent)}. Choose from: {listed(names, 30)}.")
    return chosen


def umap(
    data: Annotated,
    *,
    max_cells: int = 10_000,
    palette: Mapping[str, Any] | None = None,
    size: float | None = None,
    seed: int = 0,
    ax: Iterable[Axes] | None = None,
    key: str = "stamapper",
) -> Figure:
    """The joint UMAP in two panels: the reference by its types, and up to `max_cells` query cells by their labels.

    The other data set lies faded behind each.
    """
    result = as_result(data, key)
    known = style.colours(result) | dict(palette or {})
    figure, axes = canvas.panels(ax, PANEL, 2, margin=canvas.legend_width(known))
    table = joint_embedding(result, umap=True, max_cells=max_cells, seed=seed)
    colours = {name: known[name] for name in style.in_order(table["label"].unique(), result)}
    points, paint = table[["umap_1", "umap_2"]].to_numpy(), canvas.painted(table["label"], colours)
    for panel, dataset in zip(axes, ("reference", "query"), strict=True):
        own = (table["dataset"] == dataset).to_numpy()
        for cells, shades in ((~own, np.full(len(own), canvas.FADED)), (own, paint)):
            area = size or canvas.dot_size(panel, points[cells], 0.3, 8)
            canvas.scatter(panel, points[cells], shades[cells], area, dataset)
    canvas.legend(axes, colours, ax is None)
    return figure


def gene_umap(
    data: Annotated, *, size: float | None = None, seed: int = 0, ax: Axes | None = None, key: str = "stamapper"
) -> Figure:
    """The UMAP of the gene embeddings, coloured and numbered by module. The legend names each one's central genes."""
    result = as_result(data, key)
    colours = style.palette(result.modules.columns)
    key_of = {f"{module}: {', '.join(genes)}": colours[module] for module, genes in central_genes(result, 3).items()}
    figure, [panel] = canvas.panels(ax, PANEL, margin=canvas.legend_width(key_of))
    table = gene_embedding(result, umap=True, seed=seed)
    points = table[["umap_1", "umap_2"]]
    size = size or canvas.dot_size(panel, points.to_numpy(), 0.15, 24)
    canvas.scatter(panel, points.to_numpy(), canvas.painted(table["module"], colours), size, "genes by module")
    ink: dict[str, Any] = {"weight": "bold", "path_effects": [withStroke(linewidth=2, foreground="white")]}
    for module, members in points.groupby(table["module"], observed=True):
        x, y = members.loc[(members - members.median()).abs().sum(axis=1).idxmin()]
        panel.annotate(str(module), (x, y), (5, 5), textcoords="offset points", fontsize=canvas.FONT + 1, **ink)
    canvas.legend([panel], key_of, ax is None, "module")
    return figure
