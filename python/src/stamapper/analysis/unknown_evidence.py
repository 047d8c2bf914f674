"""The evidence that a cluster of the query is none of the reference's types.

Another platform moves every gene a little, and neighbouring cells spill into each other. A type that the reference
lacks differs in another way: a few genes stand far above any mixture of the known types, and its stand-in's markers
are missing.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.analysis.unknown_clusters import Clustering, Profiles
from stamapper.features.normalise import shares


class Evidence(NamedTuple):
    """Of each cluster, pooled with those that it runs into."""

    distance: Tensor  # how far its cosine with the closest type falls short of that of the best-matched clusters
    claim: Tensor  # that cosine squared, if no other cluster is closer to the type
    gained: Tensor  # the excess of the few genes furthest above the fitted mixture, as a log like the next four
    unchecked: Tensor  # the part of it in genes that no unlike cluster has, so that the platform may be the cause
    lost: Tensor  # the shortfall of the mixture's markers
    scatter: Tensor  # the misfit of all genes, which is the platform's
    size: Tensor  # the log of a share that rises to 1 with the number of cells
    narrow: Tensor  # one over the number of types: two or three span too few directions for a cosine to say much
    scant: Tensor  # about one over the root of a type's cells: a few cells do not show all of a type's forms

    def novelty(self) -> Tensor:
        """Positive where the cluster is unknown."""
        return torch.stack(self, dim=1) @ self.size.new_tensor(WEIGHTS) + BIAS


# A logistic regression on types withheld from the benchmark's references: `benchmarks/unknown_weights.py`.
WEIGHTS, BIAS = (8.8, -4.0, 4.0, -0.9, 1.8, -2.9, 0.7, -6.6, -5.4), -1.9


class Match(NamedTuple):
    similarity: Tensor  # (clusters, types) of the pooled clusters
    assignment: Tensor  # (clusters, types) with rows summing to 1
    trust: Tensor  # (clusters,) summing to 1: how far each may set the platform effect


def match(query: Clustering, reference: Profiles) -> Match:
    """Match clusters to types and estimate each gene's offset between the platforms, by turns.

    Every type that a cluster claims counts the same, however many cells it has, and is shared among its clusters by
    how well they match, so neither the mix of types nor a large novel group sets the offsets.
    """
    clusters, types = query.profiles.logs(), reference.logs()
    centre = types.sum(dim=0) / max(len(types), 2)  # a lone type is contrasted with a flat profile
    types, mean = types - centre, clusters.mean(dim=0)
    directions, along = normalize(types, dim=1).T, normalize(centre, dim=0)
    offset = 0.3 * mean + 0.7 * (mean @ along).clamp_min(0) * along
    for _ in range(5):
        centred = clusters - offset
        similarity = normalize(centred, dim=1) @ directions
        assignment, best = (40 * similarity).softmax(dim=1), similarity.amax(dim=1, keepdim=True).clamp_min(0.01)
        claims = normalize(assignment * best.square() * query.profiles.cells.sqrt()[:, None], p=1, dim=0)
        trust = shares(claims @ assignment.amax(dim=0))
        expected = assignment @ types
        contrast = (trust @ (centred * expected)).sum() / (trust @ expected.square()).sum().clamp_min(1e-12)
        offset = trust @ (clusters - contrast.clamp(0.3, 1.5) * expected)
    return Match(normalize(query.blend @ centred, dim=1) @ directions, query.blend @ assignment, trust)


def unmix(seen: Tensor, reference: Profiles, matched: Match, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Fit (clusters, genes) shares as mixtures of the types, each gene scaled by a platform factor.

    Returns the fitted shares and their sampling variance in the reference. Two multiplicative steps keep a
    mixture near its match: enough for spill-over, too few to mimic a new type.
    """
    unit, trust, weights = 1 / seen.shape[1], matched.trust, matched.assignment
    types = reference.shares + 0.1 * reference.shares.mean(dim=0) + 0.02 * unit
    emphasis = (seen.amax(dim=0) + unit).rsqrt()
    factor = (trust @ seen + 0.1 * unit) / (trust @ weights @ types + 0.1 * unit)
    for _ in range(2):
        scaled, noise, weights = types * factor, reference.noise * factor.square(), weights + 0.003
        weights = weights * ((seen / (weights @ scaled)) @ shares(scaled * emphasis).T)
        expected = weights @ scaled
        misfit = ((seen + floor) / (expected + floor)).log().std(dim=1, correction=0)
        reliable = shares(trust * (-2 * misfit / (trust @ misfit + 1e-9)).exp())
        factor = factor * (reliable @ ((seen + 0.1 * unit) / (expected + 0.1 * unit)).log()).exp()
    return expected, weights.square() @ noise


def peak(values: Tensor) -> Tensor:
    """The mean of each row's few highest values, not counting any below zero."""
    return values.clamp_min(0).topk(1 + int(values.shape[1] ** 0.5 / 2), dim=1).values.mean(dim=1)


def exclusive(logs: Tensor, trust: Tensor) -> Tensor:
    """(clusters, genes) how far each cluster stands above every cluster that is unlike it, if there is one."""
    directions = normalize(logs - trust @ logs, dim=1)
    unlike = directions @ directions.T < 0.5
    return logs - torch.stack(
        [logs[far].amax(dim=0) if far.any() else own for own, far in zip(logs, unlike, strict=True)]
    )


def weigh(query: Clustering, reference: Profiles) -> tuple[Evidence, Tensor]:
    """The evidence on each cluster, and its (clusters, types) cosines once the platform effect is removed."""
    matched, pooled = match(query, reference), query.profiles.pooled(query.blend)
    mean = matched.trust @ query.profiles.shares
    floor = 0.15 / len(mean) + 0.3 * mean
    fitted, noise = unmix(pooled.shares, reference, matched, floor)
    seen, expected = pooled.shares + floor, fitted + floor
    error = (pooled.noise / seen.square() + noise / expected.square()).sqrt()
    residual = (seen / expected).log()
    residual = residual - residual.clamp(-2 * error, 2 * error)
    markers = shares((expected / (mean + floor)).log().clamp_min(0).square())
    similarity, nearest = matched.similarity.max(dim=1)
    behind = matched.similarity.amax(dim=0)[nearest] - similarity
    evidence = Evidence(
        distance=matched.trust @ similarity - similarity,
        claim=similarity.clamp_min(0).square() * (-10 * behind).exp(),
        gained=(peak(residual) + 0.02).log(),
        unchecked=(peak(residual.minimum(exclusive(seen.log(), matched.trust))) + 0.05).log(),
        lost=(0.1 - (markers * residual.clamp_max(0)).sum(dim=1)).log(),
        scatter=(residual.abs().mean(dim=1) + 0.02).log(),
        size=(pooled.cells / (pooled.cells + 300)).log(),
        narrow=torch.full_like(similarity, 1 / max(len(reference.shares), 2)),
        scant=(reference.cells.median() + 5).rsqrt().expand_as(similarity),
    )
    # Pooling again lets the pieces of one population stand or fall together.
    return Evidence(*(query.blend @ part for part in evidence)), matched.similarity
