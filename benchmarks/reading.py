#!/usr/bin/env python3
"""What reading costs.

    reading.py speed DIR [CELLS]   simulated inputs in DIR, read by stamapper and by scanpy or pandas (a million cells)
    reading.py logged [CASE...]    accuracy with the reference's counts, and with its log-normalised values alone

Each reading runs in a new process, after its imports. The figures are the best of three.
"""

import json
import subprocess
import sys
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy import sparse

import cases
import stamapper

GENES, CONTROLS, DISTINCT_CELLS = 300, 40, 20_000
WIDE_CELLS, WIDE_GENES = 10_000, 20_000
THEIRS = {
    "query.h5ad": "scanpy.read_h5ad(path)",
    "xenium": "scanpy.read_10x_h5(path / 'cell_feature_matrix.h5'), pandas.read_parquet(path / 'cells.parquet')",
    "merscope": "[pandas.read_csv(path / name, index_col=0) for name in ('cell_by_gene.csv', 'cell_metadata.csv')]",
    "wide.csv": "pandas.read_csv(path, index_col=0)",
}
MEASURE = """
import json, pathlib, sys, time
{imports}
path = pathlib.Path(sys.argv[1])
wall, cpu = time.perf_counter(), time.process_time()
{call}
status = pathlib.Path("/proc/self/status").read_text()
peak = int(status.split("VmHWM:")[1].split()[0]) / 1e6
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, peak]))
"""


def write_table(path: Path, ids: np.ndarray, genes: list[str], counts: sparse.csr_matrix) -> None:
    """A CSV whose rows go round and round the rows of `counts`."""
    rows = [",".join(map(str, row.toarray()[0].tolist())) for row in counts]
    with path.open("w") as file:
        file.write(",".join(["cell", *genes]) + "\n")
        file.writelines(f"{name},{rows[number % len(rows)]}\n" for number, name in enumerate(ids))


def simulate(folder: Path, cells: int) -> None:
    rng = np.random.default_rng(0)
    rates = np.r_[rng.lognormal(-1.5, 1.2, GENES), np.full(CONTROLS, 0.002)]
    distinct = sparse.csr_matrix(rng.poisson(rates * rng.gamma(2, 0.5, (DISTINCT_CELLS, 1))), dtype=np.int32)
    counts = distinct[np.arange(cells) % DISTINCT_CELLS]
    genes = [f"Gene{number}" for number in range(GENES)] + [f"Blank-{number}" for number in range(CONTROLS)]
    ids, places = (10**17 + np.arange(cells)).astype(str), rng.uniform(0, 1e4, (cells, 2))
    measures = {name: rng.uniform(0, 500, cells) for name in ("area", "nucleus_area", "solidity", "anisotropy")}
    for vendor in ("xenium", "merscope"):
        (folder / vendor).mkdir(parents=True, exist_ok=True)

    obs, var = pd.DataFrame(measures, ids), pd.DataFrame(index=genes[:GENES])
    ad.AnnData(counts[:, :GENES].astype(np.float32), obs, var, obsm={"spatial": places}).write_h5ad(
        folder / "query.h5ad"
    )

    with h5py.File(folder / "xenium" / "cell_feature_matrix.h5", "w") as file:
        arrays = {"data": counts.data, "indices": counts.indices.astype(np.int64), "indptr": counts.indptr}
        for name, values in (arrays | {"shape": counts.shape[::-1], "barcodes": ids.astype("S")}).items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip", compression_opts=1, shuffle=True)
        kinds = ["Gene Expression"] * GENES + ["Negative Control Probe"] * CONTROLS
        for name, values in {
            "id": genes,
            "name": genes,
            "feature_type": kinds,
            "genome": ["Unknown"] * len(genes),
        }.items():
            file[f"matrix/features/{name}"] = np.array(values, dtype="S")
    table = pd.DataFrame({"cell_id": ids, "x_centroid": places[:, 0], "y_centroid": places[:, 1]} | measures)
    table.to_parquet(folder / "xenium" / "cells.parquet")

    write_table(folder / "merscope" / "cell_by_gene.csv", ids, genes, distinct)
    columns = {"EntityID": ids.astype(np.int64), "center_x": places[:, 0], "center_y": places[:, 1]} | measures
    pyarrow.csv.write_csv(pa.table(columns), folder / "merscope" / "cell_metadata.csv")

    wide = sparse.csr_matrix(rng.poisson(0.08, (200, WIDE_GENES)))
    write_table(folder / "wide.csv", ids[:WIDE_CELLS], [f"Gene{number}" for number in range(WIDE_GENES)], wide)


def measure(imports: str, call: str, path: Path) -> np.ndarray:
    """Seconds, CPU seconds and peak GB."""
    command = [sys.executable, "-c", MEASURE.format(imports=imports, call=call), str(path)]
    return np.min([json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for _ in range(3)], 0)


def speed(folder: Path, cells: int) -> None:
    if not (folder / "wide.csv").exists():
        simulate(folder, cells)
    print("input\tseconds\ttheirs\tratio\tCPU seconds\ttheirs\tratio\tGB\ttheirs\tratio")
    for name, call in THEIRS.items():
        ours = measure("from stamapper import read", "read(path)", folder / name)
        theirs = measure("import pandas, scanpy" if "scanpy" in call else "import pandas", call, folder / name)
        print(
            name, *(f"{a:.2f}\t{b:.2f}\t{a / b:.2f}" for a, b in zip(ours, theirs, strict=True)), sep="\t", flush=True
        )


def logged(names: list[str]) -> None:
    import scanpy as sc

    print("case\tcounts\tlog-normalised")
    for name in names or [name for name, spec in cases.specs().items() if spec["suite"] == "spatial"]:
        case = cases.load(name)
        logs = ad.AnnData(sc.pp.log1p(sc.pp.normalize_total(case.reference, target_sum=1e4, inplace=False)["X"]))
        logs.obs, logs.var = case.reference.obs, case.reference.var
        results = (stamapper.annotate(case.query, one, inplace=False, progress=False) for one in (case.reference, logs))
        print(name, *(cases.score(case, result.column("best"))["accuracy"] for result in results), sep="\t", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["speed", folder, *cells] if len(cells) <= 1:
            speed(Path(folder), int(cells[0]) if cells else 1_000_000)
        case ["logged", *names]:
            logged(names)
        case _:
            sys.exit(__doc__)
