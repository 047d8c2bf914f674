import pandas as pd
import pytest
import torch

import stamapper
from stamapper.features.normalise import dense
from stamapper.features.problem import Problem, Sample
from stamapper.runtime import running


@pytest.fixture
def seeded():
    with running(0, "cpu"):
        yield


@pytest.fixture
def pose(seeded):
    """A problem from counts, with labels of any kind."""

    def problem(query, reference, labels, origin=None, weights=None):
        codes, types = pd.factorize(pd.Series(labels).astype(str), sort=True)
        origin = torch.zeros(len(codes), dtype=torch.long) if origin is None else origin
        weights = torch.ones(len(query)) if weights is None else weights
        sides = Sample(reference, torch.ones(len(codes))), Sample(query, weights)
        return Problem(*sides, torch.tensor(codes), len(types), origin)

    return problem


@pytest.fixture(scope="session")
def simulated():
    """The query's counts and truth, and the reference's counts and labels."""

    def sides(**options):
        query, reference = stamapper.simulate(**{"n_cells": 1500, "n_reference": 600} | options)
        truth, labels = query.obs["truth"].to_numpy(str), reference.obs["cell_type"].to_numpy(str)
        return dense(query.X), truth, dense(reference.X), labels

    return sides
