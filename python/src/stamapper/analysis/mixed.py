"""Cells that look like two types at once: doublets, and segments that take in a neighbour."""

import torch
from torch import Tensor

from stamapper.analysis.unknown_clusters import root
from stamapper.features.normalise import shares
from stamapper.features.problem import Problem
from stamapper.models.protocol import Frozen, Scores

OUTLYING = 2.0  # a score of 0.5 lies this many robust standard deviations above the query's median cell


class Mixed(Frozen):
    """How far a cell's counts lean from its likeliest type towards another, in standard errors.

    The partner is the type that explains what the likeliest leaves over, which is often not the second likeliest
    (a look-alike of the first), so it belongs in a column of its own, `_mixed_with`.
    """

    profiles: Tensor  # (types, genes) each type's shares of counts in the query: positive, with rows summing to 1
    roots: Tensor  # likewise of the roots of counts, which one burst of a gene cannot sway
    precision: Tensor  # (types, genes) the weight of each gene in a cell of that type
    expected: Tensor  # (types, partners) the lean of a pure cell
    scale: Tensor  # (types, partners) one over the standard deviation of the lean
    centre: Tensor
    spread: Tensor

    def __init__(self, n_types: int, n_genes: int) -> None:
        super().__init__(n_types=n_types, n_genes=n_genes)
        for name in ("profiles", "roots", "precision"):
            self.register_buffer(name, torch.zeros(n_types, n_genes))
        for name in ("expected", "scale"):
            self.register_buffer(name, torch.zeros(n_types, n_types))
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def lean(self, counts: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
        """The score test for adding a little of each other type to `best`: its highest value, and that type."""
        values, own = root(counts), best[:, None]
        totals = values.sum(dim=1, keepdim=True).clamp_min(1e-12)
        fits = values.mul_(self.precision.index_select(0, best)) @ self.roots.T / totals
        leans = (fits - fits.gather(1, own) - self.expected[best]) * self.scale[best]
        lean, partner = leans.scatter_(1, own, -torch.inf).max(dim=1)
        return lean * totals[:, 0].sqrt(), partner

    def forward(self, counts: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        """Each cell's score from 0 to 1 and its partner type; with one type, 0 and that type."""
        lean, partner = self.lean(counts, scores.probabilities.argmax(dim=1))
        return torch.sigmoid((lean - self.centre) / self.spread), partner


def fit_mixed(problem: Problem, query: Scores) -> Mixed:
    """Types are taken from the query's surest cells, so that the platform and the usual spill-over are no mixture."""
    counts, (confidence, best) = problem.query.counts, query.probabilities.max(dim=1)
    members = torch.zeros_like(query.probabilities).scatter_(1, best[:, None], confidence.square()[:, None]).T
    mixed = Mixed(len(members), counts.shape[1]).to(counts.device)
    mixed.profiles, mixed.roots = (
        shares(members @ values + values.mean(dim=0) + 1e-3 * values.mean()) for values in (counts, root(counts))
    )
    roots = mixed.roots
    mixed.precision = 1 / roots.lerp(roots.mean(dim=0), 0.3)
    pure = (roots * mixed.precision) @ roots.T
    mixed.expected = pure - pure.diag()[:, None]
    # Two types that no cell is given have one profile, and no direction between them.
    mixed.scale = (mixed.precision @ roots.square().T - pure - mixed.expected).clamp_min(1e-4).rsqrt()
    if len(members) > 1:
        leans = mixed.lean(counts, best)[0]
        typical = leans.median()
        mixed.spread = (1.4826 * (leans - typical).abs().median()).clamp_min(0.01 * typical.abs() + 1e-6)
        mixed.centre = typical + OUTLYING * mixed.spread
    return mixed
