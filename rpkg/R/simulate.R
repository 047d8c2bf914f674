#' A simulated tissue with known types
#'
#' A layered tissue and a dissociated reference, for examples and for trying an installation. The query has fewer counts
#' in a cell, its own efficiency for each gene, and counts that spill over from neighbours.
#'
#' @param n_cells,n_reference Cells in the query and in the reference.
#' @param n_genes,n_sections Genes, and sections of the query.
#' @param n_types,n_novel Types in both, and further types in the query alone.
#' @param seed The same seed gives the same data as Python's `stamapper.simulate()`.
#' @param as The query's class. With `"SpatialExperiment"`, the reference is a SingleCellExperiment.
#' @return A list of `query`, with the true types in `truth`, and `reference`, with `cell_type` and the coarser `class`.
#' @examples
#' simulate_tissue(n_cells = 200, n_reference = 100)
#' @export
simulate_tissue <- function(n_cells = 3000, n_reference = 1500, n_genes = 120, n_types = 6, n_novel = 0, n_sections = 2,
                            seed = 0, as = "Seurat") {
  seurat <- choose_one(as, c("Seurat", "SpatialExperiment"), "as") == "Seurat"
  need(if (seurat) "SeuratObject" else "SpatialExperiment")
  sides <- ask("simulate", as_arguments(mget(setdiff(names(formals()), "as"))))
  lapply(sides, function(side) {
    dimnames(side$counts) <- list(side$genes, rownames(side$cells))
    if (!is.null(side$coordinates)) colnames(side$coordinates) <- c("x", "y")
    if (seurat) new_seurat(side) else new_experiment(side)
  })
}

new_seurat <- function(side) {
  x <- SeuratObject::CreateSeuratObject(side$counts, meta.data = side$cells, names.delim = " ")
  if (!is.null(side$coordinates)) {
    sections <- split(data.frame(side$coordinates, cell = colnames(x)), side$cells$section)
    names(sections) <- gsub("_", "", names(sections))
    # `[[<-` would go over the whole object for each image.
    x@images <- Map(function(points, name) {
      SeuratObject::CreateFOV(points, type = "centroids", assay = "RNA", key = paste0(name, "_"))
    }, sections, names(sections))
  }
  x
}

new_experiment <- function(side) {
  assays <- list(counts = side$counts)
  if (is.null(side$coordinates)) {
    return(SingleCellExperiment::SingleCellExperiment(assays, colData = side$cells))
  }
  cells <- data.frame(side$cells["truth"], sample_id = as.character(side$cells$section))
  SpatialExperiment::SpatialExperiment(assays, colData = cells, spatialCoords = side$coordinates)
}
