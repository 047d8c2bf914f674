"""Whether a cluster of the query is a reference type, or something else.

A piece of a known type, on any platform, resembles that type about as well as the other clusters resemble theirs,
shares its markers, is where some of its reference cells would go, and touches other known cells. A novel type fails
on most of these.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from stamapper.features.normalise import logged
from stamapper.features.problem import Problem
from stamapper.models.scbol.clusters import Clustering
from stamapper.models.scbol.profiles import directions, marker_share, others, profiles, translated, trust
from stamapper.models.scbol.scaling import Moments

SAME_TYPE = 0.5  # two novel clusters whose directions have a higher cosine are one type
PRICE, PRICE_ON_ONE_PLATFORM = 1.0, 2.0  # of a further type, in log-odds; with no platform effect a real one stands out
# A logistic regression on types withheld from the benchmark's references: `benchmarks/discovery_weights.py`.
WEIGHTS, BIAS = (5.0, -9.7, -1.2, 3.2, -1.5), -0.3


@dataclass(frozen=True)
class Evidence:
    """Of each query cluster."""

    similarity: Tensor  # (clusters, types) cosines, once the platform effect is removed
    kept: Tensor  # the share of its nearest type's markers that the cluster expresses
    explained: Tensor  # the share of the cluster's markers that its nearest type expresses
    claimed: Tensor  # how densely that type's cells choose it, relative to the cluster that they choose most
    contact: Tensor  # the share of its cells' links to neighbours that lead to other, claimed clusters
    terms: Tensor  # (clusters, terms) what WEIGHTS multiply
    direction: Tensor  # (clusters, genes) unit vectors from the centre of the reference's types
    price: float

    @property
    def nearest(self) -> Tensor:
        return self.similarity.argmax(dim=1)

    @property
    def novelty(self) -> Tensor:
        """The log-odds that a cluster is not its nearest type."""
        return supported(self.terms @ self.terms.new_tensor(WEIGHTS) + BIAS, self.distinctness, self.price)

    @property
    def distinctness(self) -> Tensor:
        """(clusters, clusters) the log-odds that two clusters are different types."""
        return 8 * (SAME_TYPE - (self.direction @ self.direction.T).fill_diagonal_(1))


def supported(odds: Tensor, distinctness: Tensor, price: float) -> Tensor:
    """A further type has a price: weak evidence counts only for a cluster that is like one with strong evidence."""
    return odds.minimum(odds.expand_as(distinctness).masked_fill(distinctness > 0, -torch.inf).amax(dim=1) - price)


def look_back(problem: Problem, total: float | None, clusters: Tensor, similarity: Tensor) -> tuple[Tensor, Tensor]:
    """Compare the sides as z-scores, with the platform effect of the mutual matches of `similarity` removed.

    Returns two (clusters, types) tables: cosines, and the share of each type's cells that is closest to each cluster.
    """
    cells = logged(problem.reference.counts, total)
    reference, query = Moments.of(cells, problem.labels), Moments.of(logged(problem.query.counts, total), clusters)
    for _ in range(2):
        pairs = trust(similarity)
        scaling, centres = reference.scaling(pairs.sum(dim=0)), query.scaling(pairs.sum(dim=1))(query.means)
        similarity = normalize(centres, dim=1) @ normalize(scaling(reference.means), dim=1).T
    chosen = (scaling(cells) @ normalize(centres, dim=1).T).argmax(dim=1)
    return similarity, one_hot(chosen, len(centres)).T.float() @ normalize(one_hot(problem.labels).float(), p=1, dim=0)


def weigh(problem: Problem, total: float | None, clustering: Clustering, same_platform: bool) -> Evidence:
    """The evidence on each cluster. Its terms are averaged over the clusters that it touches, which steadies them."""
    clusters, links, weights = clustering.clusters, clustering.links(), problem.query.weights
    shares = clusters.bincount(weights) / weights.sum()
    query = profiles(problem.query.counts, clusters, problem.counted)
    types = translated(profiles(problem.reference.counts, problem.labels, problem.counted), query)
    towards, along = directions(query, types), directions(types, types).T
    cosines = towards @ along
    scaled_cosines, choices = look_back(problem, total, clusters, cosines)
    similarity = (cosines + scaled_cosines) / 2
    nearest = similarity.argmax(dim=1)

    resemblance = (directions(links @ links @ query, types) @ along).amax(dim=1)
    base = others(types)[nearest]
    kept, explained = marker_share(types[nearest], query, base), marker_share(query, types[nearest], base)
    walk = links.matrix_power(4)
    density = walk @ choices / (walk @ shares)[:, None]
    claimed = (density / density.amax(dim=0)).gather(1, nearest[:, None])[:, 0]
    contact = (links - links.diag().diag()) @ claimed
    matched, touching = trust(cosines).sum(dim=1), (contact + 0.02).log()
    terms = [
        matched @ resemblance - resemblance,
        (kept + explained) / 2,
        (claimed + 0.03).log(),
        # A type's best cluster is always claimed, novel or not, so a claim says little of clusters that are like it.
        (towards * towards[similarity.argmax(dim=0)[nearest]]).sum(dim=1),
        touching - matched @ links @ touching,
    ]
    price = PRICE_ON_ONE_PLATFORM if same_platform else PRICE
    return Evidence(similarity, kept, explained, claimed, contact, links @ torch.stack(terms, dim=1), towards, price)
