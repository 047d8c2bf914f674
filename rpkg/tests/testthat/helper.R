# Skips for want of something, except under CI, where everything must be there.
lacking <- function(reason) {
  if (nzchar(Sys.getenv("CI"))) stop(reason) else testthat::skip(reason)
}

needs <- function(...) {
  for (package in c(...)) {
    if (!requireNamespace(package, quietly = TRUE)) lacking(paste(package, "is not installed"))
  }
}

shared <- function(...) {
  path <- file.path(Sys.getenv("STAMAPPER_DATA", "../../../../shared"), ...)
  if (!file.exists(path)) lacking(paste("no real data in", path, "- set STAMAPPER_DATA"))
  path
}

read_sample <- function(folder) {
  needs(if (startsWith(folder, "seurat")) "Seurat" else "SpatialExperiment")
  readRDS(list.files(shared("formats", folder), "[.]rds$", full.names = TRUE))
}

# What anndata reads from an h5ad file, with the counts as genes by cells.
read_back <- function(path) {
  to_plain <- STAMapper:::bridge("plain")$to_plain
  data <- reticulate::import("anndata", convert = FALSE)$read_h5ad(path)
  plain <- function(value) STAMapper:::from_plain(to_plain(value))
  counts <- plain(reticulate::import("scipy.sparse", convert = FALSE)$csr_matrix(data$X))
  dimnames(counts) <- list(c(plain(data$var_names)), c(plain(data$obs_names)))
  list(counts = counts, obs = plain(data$obs), var = plain(data$var), spatial = plain(data$obsm$get("spatial")))
}

converted <- function(x, ...) {
  read_back(write_h5ad(x, withr::local_tempfile(fileext = ".h5ad"), ...))
}

random_counts <- function(genes = 7, cells = 11, seed = 1) {
  values <- withr::with_seed(seed, stats::rpois(genes * cells, 1.5))
  matrix(as.double(values), genes, dimnames = list(paste0("g", seq_len(genes)), paste0("c", seq_len(cells))))
}

sparse <- function(x) STAMapper:::as_sparse(x)

experiment <- function(assays, ...) {
  needs("SpatialExperiment")
  SingleCellExperiment::SingleCellExperiment(assays, ...)
}

rscript <- function(code) {
  needs("processx", "Seurat")
  processx::process$new(
    file.path(R.home("bin"), "Rscript"), c("-e", paste(c("library(STAMapper)", code), collapse = "; ")),
    stdout = "|", stderr = "2>&1", cleanup_tree = TRUE,
    env = c("current", RETICULATE_PYTHON = reticulate::py_exe(), R_TESTS = "")
  )
}

seurat <- function(counts) {
  needs("Seurat")
  SeuratObject::CreateSeuratObject(if (is.list(counts)) lapply(counts, sparse) else sparse(counts))
}

brief_training <- list(steps = 60)

# An engine call takes seconds, so the tests share these.
once <- function(make) {
  value <- NULL
  function() value <<- value %||% make()
}

tissue <- once(function() {
  needs("Seurat")
  sides <- simulate_tissue(n_cells = 400, n_reference = 300, n_genes = 60)
  sides$reference$class <- NULL # so that one column holds types, and label_key is not needed
  sides
})

annotated <- once(function() annotate(tissue()$query, tissue()$reference, progress = FALSE))

experiments <- once(function() {
  needs("SpatialExperiment")
  simulate_tissue(n_cells = 400, n_reference = 300, n_genes = 60, as = "SpatialExperiment")
})

model <- once(function() fit(tissue()$query, tissue()$reference, progress = FALSE))

# Temporary folders of either language.
leftovers <- function() {
  list.files(c(tempdir(), reticulate::import("tempfile")$gettempdir()), "^stamapper-")
}

report_text <- function(x) {
  paste(readLines(report(x, withr::local_tempfile(fileext = ".html")), warn = FALSE), collapse = "\n")
}
