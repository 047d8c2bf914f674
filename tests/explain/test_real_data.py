import importlib.util

from sklearn.metrics import adjusted_rand_score

import cases
import stamapper

# By its path, because this folder has the same name.
_spec = importlib.util.spec_from_file_location("benchmark", cases.__file__.replace("cases.py", "explain.py"))
benchmark = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(benchmark)


def test_attention_finds_textbook_markers(load_case):
    case = load_case("merfish_hypothalamus")
    result = stamapper.annotate(case.query, case.reference, progress=False)
    top = stamapper.top_attention(result, 10).groupby("type")["gene"].agg(set)
    assert sum(not top[kind].isdisjoint(markers) for kind, markers in benchmark.TEXTBOOK.items()) >= 7


def test_modules_are_stable_and_their_genes_correlate(load_case):
    case = load_case("xenium_breast")
    runs = (stamapper.annotate(case.query, case.reference, seed=seed, progress=False) for seed in (0, 1))
    first, second = (run.genes["stamapper_module"] for run in runs)
    assert adjusted_rand_score(first, second[first.index]) >= 0.6
    found = benchmark.correlations(case.query, first)
    assert found["within"] > found["between"] + 0.05
