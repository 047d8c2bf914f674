"""Small simulated inputs and fits, made once."""

from functools import cache

import numpy as np
import pandas as pd
import torch

import stamapper
from stamapper.features.problem import Problem, Sample

QUICK = {"stamapper": {"steps": 40, "width": 32}, "scbol": {}}


@cache
def _tissue():
    query, reference = stamapper.simulate(n_cells=900, n_reference=500, n_genes=60)
    return query, reference


def tissue():
    return tuple(data.copy() for data in _tissue())


def options(method="stamapper", **more):
    return {"method": method, "label_key": "cell_type", "progress": False, "config": QUICK.get(method)} | more


@cache
def model(method="stamapper"):
    return stamapper.fit(*tissue(), **options(method))


@cache
def result(method="stamapper"):
    return model(method).predict(tissue()[0], progress=False)


def problem(n_query=60, n_reference=45, n_genes=14, n_types=3, seed=0):
    """Poisson counts of types with random profiles, and the query's true types."""
    rng = np.random.default_rng(seed)
    profiles, factor = rng.gamma(0.5, 3, (n_types, n_genes)) + 0.05, rng.lognormal(0, 0.5, n_genes)
    labels, truth = np.arange(n_reference) % n_types, rng.integers(n_types, size=n_query)

    def sample(rates):
        counts = torch.tensor(rng.poisson(rates), dtype=torch.float32)
        counts[counts.sum(dim=1) == 0, 0] = 1
        return Sample(counts, torch.ones(len(counts)))

    origin = torch.zeros(n_reference, dtype=torch.long)
    posed = Problem(sample(profiles[labels]), sample(profiles[truth] * factor), torch.tensor(labels), n_types, origin)
    return posed, torch.tensor(truth)


def assert_same(found, expected):
    """The same calls, and numbers that differ by rounding alone."""
    for name in ("label", "best", "status"):
        pd.testing.assert_series_equal(found.column(name), expected.column(name), check_index_type=False)
    for name in ("probabilities", "embedding", "modules"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=2e-3)
