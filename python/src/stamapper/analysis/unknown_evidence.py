"""The evidence that a cluster of the query is none of the reference's types.

Another platform moves every gene a little, and neighbouring cells spill into each other. A type that the reference
lacks differs in another way: a few genes stand far above any mixture of the known types, and its stand-in's markers
are missing.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.analysis.unknown_clusters import Clustering, Profiles, proportions


class Evidence(NamedTuple):
    """Of each cluster, pooled with those that it runs into."""

    similarity: Tensor  # the cosine with the closest type, once the platform effect is removed
    usual: Tensor  # that cosine among the query's best-matched clusters
    gained: Tensor  # the log of the mean excess of the few genes furthest above the fitted mixture
    lost: Tensor  # the log of the mean shortfall of the mixture's markers
    scatter: Tensor  # the log of the mean misfit of all genes
    purity: Tensor  # 1 where one type makes up the mixture, and less where it takes several
    size: Tensor  # the log of a share that rises to 1 with the number of cells

    def novelty(self) -> Tensor:
        """Positive where the cluster is unknown."""
        return torch.stack(self, dim=1) @ self.size.new_tensor(WEIGHTS) + BIAS


# A logistic regression on types withheld from the benchmark's references: `benchmarks/unknown.py weights`.
WEIGHTS, BIAS = (-8.7, 5.4, 4.1, 1.9, -3.5, -2.3, 2.0), -0.5


class Match(NamedTuple):
    similarity: Tensor  # (clusters, types) of the pooled clusters
    assignment: Tensor  # (clusters, types) with rows summing to 1
    trust: Tensor  # (clusters,) summing to 1: how far each may set the platform effect


def match(query: Clustering, reference: Profiles) -> Match:
    """Match clusters to types and estimate each gene's offset between the platforms, by turns.

    A type counts as much as its best cluster resembles it, however many cells it has, so neither the mix of types
    nor a large novel group sets the offsets.
    """
    clusters, types = query.profiles.logs(1.0), reference.logs(1.0)
    centre = types.sum(dim=0) / max(len(types), 2)  # a lone type is contrasted with a flat profile
    types, mean = types - centre, clusters.mean(dim=0)
    directions, along = normalize(types, dim=1).T, normalize(centre, dim=0)
    offset = 0.3 * mean + 0.7 * (mean @ along).clamp_min(0) * along
    for _ in range(5):
        centred = clusters - offset
        similarity = normalize(centred, dim=1) @ directions
        assignment, best = (20 * similarity).softmax(dim=1), similarity.amax(dim=1, keepdim=True).clamp_min(0.01)
        claims = normalize(assignment * best.square() * query.profiles.cells.sqrt()[:, None], p=1, dim=0)
        trust = proportions(claims @ (assignment * best).amax(dim=0))
        expected = assignment @ types
        contrast = (trust @ (centred * expected)).sum() / (trust @ expected.square()).sum().clamp_min(1e-12)
        offset = trust @ (clusters - contrast.clamp(0.3, 1.5) * expected)
    return Match(normalize(query.blend @ centred, dim=1) @ directions, query.blend @ assignment, trust)


class Mixture(NamedTuple):
    expected: Tensor  # (clusters, genes) shares
    noise: Tensor  # (clusters, genes) their sampling variance in the reference
    parts: Tensor  # (clusters, types) with rows summing to 1


def unmix(shares: Tensor, reference: Profiles, matched: Match, floor: Tensor) -> Mixture:
    """Fit (clusters, genes) `shares` as mixtures of the types, each gene scaled by a platform factor.

    The few multiplicative steps keep a mixture near its match: enough for spill-over, too few to mimic a new type.
    """
    unit, trust, weights = 1 / shares.shape[1], matched.trust, matched.assignment
    types = reference.shares + 0.1 * reference.shares.mean(dim=0) + 0.02 * unit
    emphasis = (shares.amax(dim=0) + unit).rsqrt()
    factor = (trust @ shares + 0.1 * unit) / (trust @ weights @ types + 0.1 * unit)
    for _ in range(3):
        scaled, noise, weights = types * factor, reference.noise * factor.square(), weights + 0.01
        for _ in range(2):
            weights = weights * ((shares / (weights @ scaled)) @ proportions(scaled * emphasis).T)
        expected = weights @ scaled
        misfit = ((shares + floor) / (expected + floor)).log().std(dim=1, correction=0)
        reliable = proportions(trust * (-2 * misfit / (trust @ misfit + 1e-9)).exp())
        factor = factor * (reliable @ ((shares + 0.1 * unit) / (expected + 0.1 * unit)).log()).exp()
    return Mixture(expected, weights.square() @ noise, proportions(weights * scaled.sum(dim=1)))


def weigh(query: Clustering, reference: Profiles) -> tuple[Evidence, Tensor]:
    """The evidence on each cluster, and the type that it is closest to."""
    matched, pooled = match(query, reference), query.profiles.pooled(query.blend)
    n_genes, mean = pooled.shares.shape[1], matched.trust @ query.profiles.shares
    floor = 0.15 / n_genes + 0.5 * mean
    mixture = unmix(pooled.shares, reference, matched, floor)
    seen, expected = pooled.shares + floor, mixture.expected + floor
    error = (pooled.noise / seen.square() + mixture.noise / expected.square()).sqrt()
    residual = (seen / expected).log()
    residual = residual - residual.clamp(-2 * error, 2 * error)
    markers = proportions((expected / (mean + floor)).log().clamp_min(0).square())
    similarity, nearest = matched.similarity.max(dim=1)
    evidence = Evidence(
        similarity=similarity,
        usual=(matched.trust @ similarity).expand_as(similarity),
        gained=(residual.clamp_min(0).topk(1 + int(n_genes**0.5 / 2), dim=1).values.mean(dim=1) + 0.02).log(),
        lost=(0.1 - (markers * residual.clamp_max(0)).sum(dim=1)).log(),
        scatter=(residual.abs().mean(dim=1) + 0.02).log(),
        purity=mixture.parts.square().sum(dim=1),
        size=(pooled.cells / (pooled.cells + 300)).log(),
    )
    return evidence, nearest
