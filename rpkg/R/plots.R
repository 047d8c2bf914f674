#' Plots that Seurat lacks
#'
#' For cells in the tissue or in the embedding, use Seurat's `ImageDimPlot()`, `DimPlot()` and `FeaturePlot()`, or their
#' like in Bioconductor. These draw the rest, from the data frames of [results()].
#'
#' * `plot_attention()`: the classifier's attention to each type's top genes.
#' * `plot_markers()`: each group's markers, in the reference beside the query. Colour runs from a gene's lowest mean
#'   in that data set to its highest.
#' * `plot_modules()`: each gene module's mean score by group, in the reference beside the query.
#' * `plot_confusion()`: the share of each true type that got each label.
#' * `plot_training()`: the terms of the loss by step.
#' * `plot_consensus()`: scBOL's score for each number of types that it tried.
#'
#' @inheritParams results
#' @inheritParams evaluate
#' @param n_genes How many genes to show for each group.
#' @return A ggplot.
#' @examples
#' tissue <- simulate_tissue(n_cells = 400, n_reference = 300)
#' query <- annotate(tissue$query, tissue$reference, label_key = "cell_type")
#' plot_attention(query)
#' plot_markers(query)
#' plot_modules(query)
#' plot_confusion(query, query$truth)
#' plot_training(query)
#' plot_consensus(annotate(query, tissue$reference, method = "scbol", label_key = "cell_type"))
#' @name plots
NULL

#' @rdname plots
#' @export
plot_attention <- function(x, n_genes = 3, key = "stamapper") {
  result <- results(x, key)
  genes <- unique(top_attention(result, n_genes)$gene)
  heat_map(long(result$attention[genes, , drop = FALSE], "gene", "type", "attention"), "gene", "type", "attention")
}

#' @rdname plots
#' @export
plot_markers <- function(x, n_genes = 3, key = "stamapper") {
  result <- results(x, key)
  markers <- result$tables$markers
  # A reference type shows the reference's markers; an unknown or novel group has only its own.
  shown <- markers$rank <= n_genes & (markers$dataset == "reference" | !markers$group %in% result$info$types)
  table <- result$tables$expression
  table$gene <- factor(table$gene, unique(as.character(markers$gene[shown])))
  table <- table[!is.na(table$gene), ]
  # The two platforms differ in depth, and each gene in its efficiency.
  table$relative <- stats::ave(table$mean, table$dataset, table$gene, FUN = function(x) (x - min(x)) / diff(range(x)))
  chart(table, x = "gene", y = "group", size = "fraction", colour = "relative") +
    ggplot2::geom_point() + ggplot2::scale_size_area(max_size = 4) + ggplot2::scale_colour_viridis_c(direction = -1) +
    by_dataset() + upright_names()
}

#' @rdname plots
#' @export
plot_modules <- function(x, key = "stamapper") {
  table <- results(x, key)$tables$module_means
  table$module <- as_factor(as.character(table$module))
  heat_map(table, "module", "group", "score") + by_dataset()
}

#' @rdname plots
#' @export
plot_confusion <- function(x, truth, key = "stamapper") {
  counts <- as.matrix(evaluate(truth, x, key = key)$confusion)
  heat_map(long(prop.table(counts, 1), "truth", "label", "share"), "label", "truth", "share")
}

#' @rdname plots
#' @export
plot_training <- function(x, key = "stamapper") {
  chart(results(x, key)$tables$training, x = "step", y = "value", colour = "term") + ggplot2::geom_line()
}

#' @rdname plots
#' @export
plot_consensus <- function(x, key = "stamapper") {
  result <- results(x, key)
  if (NROW(result$tables$consensus) == 0) {
    fail("This result has no consensus curve. It comes from method = \"scbol\", when `n_types` is not given.")
  }
  chart(result$tables$consensus, x = "n_types", y = "score") + ggplot2::geom_line() + ggplot2::geom_point() +
    ggplot2::geom_vline(xintercept = result$info$n_types, linetype = "dashed") +
    ggplot2::scale_x_continuous(breaks = function(limits) unique(round(pretty(limits))))
}

chart <- function(table, ...) {
  need("ggplot2")
  ggplot2::ggplot(table, do.call(ggplot2::aes, lapply(list(...), as.name))) + ggplot2::theme_classic()
}

heat_map <- function(table, x, y, fill) {
  chart(table, x = x, y = y, fill = fill) + ggplot2::geom_tile() + ggplot2::scale_fill_viridis_c() + upright_names()
}

long <- function(wide, ...) {
  stats::setNames(as.data.frame(as.table(as.matrix(wide))), c(...))
}

by_dataset <- function() {
  ggplot2::facet_wrap(~ factor(dataset, c("reference", "query")))
}

upright_names <- function() {
  ggplot2::theme(axis.text.x = ggplot2::element_text(angle = 90, hjust = 1, vjust = 0.5))
}
