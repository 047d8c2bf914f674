import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

import explained
import stamapper
from stamapper import InputError, pl
from stamapper.plots.style import GREY, palette

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error:.*constrained_layout")


@pytest.fixture
def query():
    yield explained.annotated()
    plt.close("all")


def texts(figure):
    figure.canvas.draw()
    return {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}


@pytest.mark.parametrize("name", ["tissue", "probabilities", "markers", "attention", "modules", "confusion", "sankey"])
def test_a_figure_names_every_type_literally(query, name):
    shown = texts(getattr(pl, name)(query, *(["truth"] if name in ("confusion", "sankey") else [])))
    assert set(query.obs["truth"]) <= shown


@pytest.mark.parametrize("name", ["tissue", "probabilities", "markers", "attention", "modules", "training"])
def test_a_result_is_drawn_on_the_given_axes(query, name):
    figure, (other, ax) = plt.subplots(1, 2)
    options = {"sections": "section_1"} if name == "tissue" else {}
    assert getattr(pl, name)(stamapper.Result.from_anndata(query), ax=ax, **options) is figure
    assert ax.has_data() and not other.has_data() and plt.get_fignums() == [figure.number]


def test_each_cell_is_drawn_at_its_place_in_its_colour(query):
    colours, part = pl.colours(query), query[query.obs["section"] == "section_1"]
    dots = pl.tissue(query).axes[0].collections[-1]
    drawn = {
        tuple(place): to_hex(paint) for place, paint in zip(dots.get_offsets(), dots.get_facecolors(), strict=True)
    }
    cells = zip(part.obsm["spatial"].tolist(), part.obs["stamapper_label"], strict=True)
    assert drawn == {tuple(place): colours[label] for place, label in cells}


def test_a_result_is_still_shown_after_genes_were_dropped(query, tmp_path):
    few = query[:, :2].copy()
    assert set(query.obs["truth"]) <= texts(pl.modules(few))
    assert "Gene modules" in stamapper.report(few, tmp_path / "report.html").read_text()


def test_groups_come_to_the_front(query):
    behind, front = pl.tissue(query, sections="section_1", groups="L2/3").axes[0].collections
    wanted = query.obs.query("section == 'section_1'")["stamapper_label"] == "L2/3"
    assert (len(front.get_offsets()), len(behind.get_offsets())) == (wanted.sum(), (~wanted).sum())


@pytest.mark.parametrize("color", ["confidence", "module_1", "L2/3", "status", "best", "level_class"])
def test_the_tissue_can_be_coloured_by_any_output(query, color):
    figure = pl.tissue(query, color)
    assert sum(len(dots.get_offsets()) for ax in figure.axes for dots in ax.collections) == query.n_obs


def test_colours_survive_subsetting_and_differ():
    query = explained.annotated("scbol")
    colours, part = pl.colours(query), query[query.obs["stamapper_label"] == "novel_1"].copy()
    assert pl.colours(part).items() <= colours.items() and colours["novel_1"] != colours["unknown"] == GREY
    assert pl.colours(explained.annotated())["L2/3"] == colours["L2/3"]
    many = list(palette(map(str, range(200))).values())
    assert len(set(many)) == 200 and many[:20] == list(palette(map(str, range(20))).values())


def test_the_confusion_matrix_is_the_crosstab(query):
    ax = pl.confusion(query, "truth").axes[0]
    down, across = (
        [t.get_text().replace(r"\$", "$") for t in ticks] for ticks in (ax.get_yticklabels(), ax.get_xticklabels())
    )
    slow = pd.crosstab(query.obs["truth"], query.obs["stamapper_label"], normalize="index")
    np.testing.assert_allclose(ax.images[0].get_array(), slow.loc[down, across])


@pytest.mark.parametrize("by_gene", [True, False])
def test_the_attention_map_holds_the_weights(query, by_gene):
    genes, types = list(query.var_names[:4]), list(pl.colours(query))[:6]
    weights = explained.result().attention.loc[genes, types].to_numpy().T
    drawn = pl.attention(query, genes, by_gene=by_gene).axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn, weights / weights.max(axis=0 if by_gene else None), rtol=1e-5)


def test_the_umaps_draw_every_point_and_leave_the_global_state(query):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    reference, shown = (len(ax.collections[-1].get_offsets()) for ax in pl.umap(query, max_cells=200).axes)
    assert (reference, shown) == (len(query.uns["stamapper"]["reference_labels"]), 200)
    assert len(pl.gene_umap(query).axes[0].collections[0].get_offsets()) == query.n_vars
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_curves_and_similarity(query):
    assert set(query.uns["stamapper"]["tables"]["training"]["term"]) <= texts(pl.training(query))
    assert "1\n(10)" in texts(pl.similarity(query, {"five": query.var_names[:5]}))
    found = explained.result("scbol")
    assert f"chosen: {found.info['n_types']}" in texts(pl.consensus(found))


def test_what_cannot_be_drawn_is_explained(query):
    for draw, message in [
        (lambda: pl.tissue(query, "nope"), "confidence"),
        (lambda: pl.tissue(query, sections="nope"), "section_1"),
        (lambda: pl.tissue(query, ax=plt.gca()), "2 panels"),
        (lambda: pl.markers(query, ["Nope"]), "Nope"),
        (lambda: pl.markers(query, n_genes=0), "n_genes"),
        (lambda: pl.probabilities(query, n_cells=-1), "n_cells"),
        (lambda: pl.umap(query, max_cells=0.5), "max_cells"),
        (lambda: pl.consensus(query), "scbol"),
        (lambda: pl.tissue(stamapper.simulate(n_cells=5)[0]), "Run annotate first"),
        (lambda: pl.tissue(query.obs), "DataFrame"),
    ]:
        with pytest.raises(InputError, match=message):
            draw()
    del query.obsm["spatial"]
    with pytest.raises(InputError, match="no coordinates"):
        pl.tissue(query)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("n_cells", "n_types"), [(1, 2), (40, 1)])
def test_tiny_results_with_repeated_cell_names_are_explained(n_cells, n_types, tmp_path):
    query, reference = stamapper.simulate(n_cells, n_reference=30, n_genes=12, n_types=n_types, n_sections=1)
    query.obs_names = ["twin"] * n_cells
    result = stamapper.annotate(query, reference, label_key="cell_type", progress=False)
    label = result.column("label").iloc[0]
    for draw in (pl.tissue, pl.probabilities, pl.markers, pl.modules):
        assert label in texts(draw(result))
    for draw in (pl.confusion, pl.sankey):
        assert label in texts(draw(query, "truth"))
    assert (
        len(stamapper.reannotate(query, "truth"))
        == (result.column("label").astype(str) != query.obs["truth"].to_numpy()).sum()
    )
    assert label in stamapper.report(result, tmp_path / "report.html").read_text()
    plt.close("all")
