"""Gene modules: Leiden communities of the gene embeddings, and their score in each cell."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from stamapper.features.graphs import leiden, neighbours, principal_components
from stamapper.features.normalise import group_means, log_normalise, median_total
from stamapper.features.problem import Problem
from stamapper.models.protocol import Frozen, Scores, Trained

WIDTH = 32
MOST_NEIGHBOURS = 20
SMALLEST_MODULE = 3
NODE_WEIGHT = 0.5  # beside the cells' view of a gene, which changes less with the seed than its node does
RESOLUTION = 2.0  # at 1, the markers of unrelated types share a module


def library_size(counts: Tensor, counted: bool) -> float | None:
    """The total that cells are scaled to; None for intensities, which are not scaled."""
    return median_total(counts) if counted else None


def expression(counts: Tensor, total: float | None) -> Tensor:
    return counts.log1p() if total is None else log_normalise(counts, total)


def scoring(values: Tensor, assignment: Tensor) -> tuple[Tensor, Tensor]:
    """The (genes, modules) weights and the offsets that average a module's z-scores. A constant gene counts as 0."""
    members = one_hot(assignment).to(values.dtype)
    mean = values.mean(dim=0)
    spread = (values - mean).square_().mean(dim=0).sqrt()
    weights = members / members.sum(dim=0) * torch.where(spread > 1e-4, 1 / spread, 0)[:, None]
    return weights, -mean @ weights


class Modules(Frozen):
    """A module's score is the mean over its genes of log expression, z-scored as in the query at fitting."""

    assignment: Tensor  # (genes,) in 0 .. n_modules - 1, the largest module first
    gene_embedding: Tensor  # (genes, at most WIDTH)
    weights: Tensor
    offsets: Tensor

    def __init__(self, n_genes: int, n_modules: int, width: int, total: float | None) -> None:
        super().__init__(n_genes=n_genes, n_modules=n_modules, width=width, total=total)
        self.n_modules, self.total = n_modules, total
        self.register_buffer("assignment", torch.zeros(n_genes, dtype=torch.long))
        self.register_buffer("gene_embedding", torch.zeros(n_genes, width))
        self.register_buffer("weights", torch.zeros(n_genes, n_modules))
        self.register_buffer("offsets", torch.zeros(n_modules))

    def forward(self, counts: Tensor) -> Tensor:
        """(cells, modules) scores from (cells, genes) counts."""
        return torch.addmm(self.offsets, expression(counts, self.total), self.weights)


def fit_modules(problem: Problem, trained: Trained, query: Scores, seed: int) -> Modules:
    total = library_size(problem.query.counts, problem.counted)
    values = expression(problem.query.counts, total)
    counts = problem.reference.counts
    in_reference = expression(counts, library_size(counts, problem.counted))
    means = weighted_means(values, query.embedding) + weighted_means(in_reference, trained.reference.embedding)
    views = [evened(means)]
    if trained.gene_embedding is not None:
        views.append(NODE_WEIGHT * evened(trained.gene_embedding.detach()))
    embedding = principal_components(torch.cat(views, dim=1), WIDTH)
    assignment = communities(embedding, seed)
    weights, offsets = scoring(values, assignment)
    modules = Modules(len(weights), len(offsets), embedding.shape[1], total).to(values.device)
    modules.load_state_dict(
        {"assignment": assignment, "gene_embedding": embedding, "weights": weights, "offsets": offsets}
    )
    return modules


def weighted_means(values: Tensor, cells: Tensor) -> Tensor:
    """Each gene as the mean of the centred cell embeddings, weighted by its (cells, genes) expression."""
    return values.T @ (cells - cells.mean(dim=0)) / values.sum(dim=0).clamp_min(1e-12)[:, None]


def evened(embedding: Tensor) -> Tensor:
    """Unit rows, half whitened, so that the one largest contrast, such as neurons and glia, does not hide the rest."""
    axes = principal_components(normalize(embedding, dim=1), WIDTH)
    return normalize(axes / axes.std(dim=0, correction=0).clamp_min(1e-6).sqrt(), dim=1, eps=1e-3)


def communities(embedding: Tensor, seed: int) -> Tensor:
    """Each gene's module, the largest first."""
    points = normalize(embedding, dim=1)
    index = neighbours(points, min(MOST_NEIGHBOURS, max(2, round(len(points) ** 0.5))))
    similarity = (points[:, None] * points[index]).sum(dim=2)
    groups = leiden(index, RESOLUTION, seed, similarity.clamp_min(1e-3).square())
    # Leiden leaves a gene between two modules to chance. Moving it to the closer centre makes runs agree.
    for _ in range(10):
        sizes = torch.bincount(groups)
        centres = group_means(points, groups, len(sizes))[sizes >= min(SMALLEST_MODULE, int(sizes.max()))]
        groups = (points @ normalize(centres, dim=1).T).argmax(dim=1).unique(return_inverse=True)[1]
    return torch.bincount(groups).argsort(descending=True, stable=True).argsort()[groups]
