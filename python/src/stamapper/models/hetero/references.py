"""Several references as one."""

import torch
from torch import Tensor

from stamapper.features.normalise import group_means, shares
from stamapper.features.problem import Problem
from stamapper.models.hetero.graph import molecule


def pooled_counts(problem: Problem) -> Tensor:
    """The reference counts in molecules, with each reference scaled gene by gene to match those before it.

    The scales come from the types that they share, so a type that one lacks is not taken for a platform effect.
    """
    counts, labels = problem.reference.counts.clone(), problem.labels
    for source in range(int(problem.origin.max()) + 1):
        own, earlier = problem.origin == source, problem.origin < source
        counts[own] /= molecule(counts[own], problem.counted)
        sizes = torch.minimum(*(torch.bincount(labels[side], minlength=problem.n_types) for side in (own, earlier)))
        if sizes.any():
            here, there = (
                sizes.float() @ group_means(counts[side], labels[side], problem.n_types) for side in (own, earlier)
            )
            # Five counts' worth of doubt leaves a gene that the shared types hardly express as it is.
            depth = there.sum() / here.sum()
            doubt = 5 + 0.1 * here.mean()
            counts[own] *= (there + doubt * depth) / (here + doubt)
    return counts


def composition(problem: Problem) -> Tensor:
    """Each type's share of the reference, averaged over the references that have it."""
    table = problem.reference.weights.new_zeros(int(problem.origin.max()) + 1, problem.n_types)
    table = shares(table.index_put_((problem.origin, problem.labels), problem.reference.weights, accumulate=True))
    return shares(table.sum(dim=0) / table.count_nonzero(dim=0))
