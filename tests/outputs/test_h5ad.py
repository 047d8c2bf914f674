from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from stamapper.errors import InputError
from stamapper.inputs.cells import open_cells
from stamapper.outputs.write import write
from stamapper.result import Result

pytestmark = pytest.mark.filterwarnings("ignore:.*zarr")


def assert_same(found, result):
    for name in ("cells", "probabilities", "modules", "genes", "attention"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(result, name), check_names=False)
    np.testing.assert_array_equal(found.embedding, result.embedding)
    np.testing.assert_array_equal(found.coordinates, result.coordinates)
    assert list(found.sections) == list(result.sections)
    pd.testing.assert_frame_equal(found.tables["types"], result.tables["types"])


def test_result_alone_comes_back(result, blocks, tmp_path):
    write(blocks, tmp_path / "out.h5ad")
    written = ad.read_h5ad(tmp_path / "out.h5ad")
    assert written.X is None
    assert_same(Result.from_anndata(written), result)


@pytest.mark.parametrize("kind", ["memory", "h5ad", "backed", "zarr"])
def test_query_is_kept_whole_beside_the_result(query, result, blocks, tmp_path, kind):
    given = query
    if kind == "zarr":
        query.write_zarr(given := tmp_path / "query.zarr")
    elif kind != "memory":
        query.write_h5ad(given := tmp_path / "query.h5ad")
        given = ad.read_h5ad(given, backed="r") if kind == "backed" else given
    write(blocks, tmp_path / "out.h5ad", open_cells(given, role="query"))
    written = ad.read_h5ad(tmp_path / "out.h5ad")
    assert_same(Result.from_anndata(written), result)
    assert written.X.dtype == np.int32
    for found, stored in ((written.X, query.X), (written.raw.X, query.X), (written.layers["twice"], 2 * query.X)):
        assert (found != stored).nnz == 0
    assert written.uns["note"] == "kept"
    np.testing.assert_array_equal(written.obsm["X_pca"], query.obsm["X_pca"])
    pd.testing.assert_frame_equal(written.obs[list(query.obs)], query.obs)
    assert "stamapper" not in query.uns


def test_sections_of_different_dtypes_are_joined_without_loss(query, result, blocks, tmp_path):
    parts = [query[:25].copy(), query[25:, ::-1].copy()]
    parts[1].X = parts[1].X / 2
    write(blocks, tmp_path / "out.h5ad", open_cells(parts, role="query"))
    written = ad.read_h5ad(tmp_path / "out.h5ad")
    assert_same(Result.from_anndata(written), result)
    np.testing.assert_array_equal(written.X.toarray(), query.X.toarray() / np.repeat([1, 2], 25)[:, None])


def test_values_that_anndata_does_not_write(query, result, tmp_path):
    query.obs["day"], query.obs["mixed"], query.uns["pair"] = pd.Timestamp("2024-05-02"), [1, "a"] * 25, (1, 2)
    write([result], path := tmp_path / "out.h5ad", open_cells(query, role="query"))
    written = ad.read_h5ad(path)
    assert written.obs[["day", "mixed"]].iloc[0].tolist() == ["2024-05-02", "1"]
    assert list(written.uns["pair"]) == [1, 2]
    query.uns["model"] = object()
    with pytest.raises(InputError, match=r"cannot hold the query's uns.*model"):
        write([result], path, open_cells(query, role="query"))


def test_an_earlier_result_is_replaced(query, result, tmp_path):
    replace(result, cells=result.cells.assign(stamapper_level_old=1.0)).add_to(query)
    query.write_h5ad(tmp_path / "query.h5ad")
    write([result], tmp_path / "out.h5ad", open_cells(tmp_path / "query.h5ad", role="query"))
    written = ad.read_h5ad(tmp_path / "out.h5ad")
    assert list(written.obs) == ["section", "area", *result.cells]
    assert_same(Result.from_anndata(written), result)


def test_a_result_without_modules_or_attention(result, tmp_path):
    write([replace(result, modules=result.modules[[]], attention=result.attention[[]])], tmp_path / "out.h5ad")
    found = Result.from_anndata(ad.read_h5ad(tmp_path / "out.h5ad"))
    assert (found.modules.shape, found.attention.shape) == ((50, 0), (3, 0))
