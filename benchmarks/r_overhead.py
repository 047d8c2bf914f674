#!/usr/bin/env python3
"""r_overhead.py DIR [RUNS]: what the R call costs beyond the Python call, on a case that enlarge.py wrote to DIR.

A new process that already holds the query (an AnnData, a Seurat object with an image for each section, a
SpatialExperiment) calls annotate twice, with the reference as a path. The first call also loads the engine, and in R
starts Python and imports anndata. Memory is that call's peak beyond what the process held before it. Linux only.

Both languages use the Python that runs this script. A virtual environment is like the one that R users get by default;
reticulate takes longer to start a conda one. The R objects are kept in DIR for the next run.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

R_SIDE = Path(__file__).with_suffix(".R")
CLASSES = ["Seurat", "SpatialExperiment"]


def memory(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def python_call(folder: Path) -> None:
    import anndata as ad

    query = ad.read_h5ad(folder / "query.h5ad")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    held = memory("VmRSS")

    def call() -> float:
        start = time.perf_counter()
        import stamapper

        stamapper.annotate(query, folder / "reference.h5ad", label_key="cell_type", progress=False)
        return time.perf_counter() - start

    print(json.dumps({"first": call(), "added": memory("VmHWM") - held, "second": call()}))


def run(*command: str | Path) -> str:
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def main(folder: Path, runs: int) -> None:
    import pandas as pd

    from measure import show  # here, as it imports stamapper, which the measured process must not have yet

    written = (folder / "query.h5ad").stat().st_mtime
    if not all(path.exists() and path.stat().st_mtime > written for path in (folder / f"{c}.rds" for c in CLASSES)):
        run("Rscript", R_SIDE, "prepare", folder)
    commands: dict[str, list[str | Path]] = {"Python": [sys.executable, __file__, folder, "0"]}
    commands |= {name: ["Rscript", R_SIDE, name, folder] for name in CLASSES}
    rounds = [{name: json.loads(run(*command)) for name, command in commands.items()} for _ in range(runs)]
    found = {name: {key: median(each[name][key] for each in rounds) for key in rounds[0][name]} for name in commands}
    python = found["Python"]
    print(f"Medians of {runs}. A sparse copy of the counts takes {found['Seurat']['counts']:.0f} MB in R.\n")
    rows = {}
    for name, one in found.items():
        row = rows[name] = {}
        for key in ("first", "second"):
            ratios = [each[name][key] / each["Python"][key] for each in rounds]
            row[f"{key}, s"] = one[key]
            row[f"{key}, ratio (range)"] = f"{one[key] / python[key]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        row["MB added"] = round(one["added"])
        row["MB beyond Python and result"] = round(one["added"] - python["added"] - one.get("returned", 0))
    show(pd.DataFrame.from_dict(rows, orient="index").rename_axis("call"), 1)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    if sys.argv[2:] == ["0"]:  # the measured Python process
        python_call(Path(sys.argv[1]))
    else:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3)
