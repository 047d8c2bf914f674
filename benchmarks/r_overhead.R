# The R side of r_overhead.py: `prepare CASE` saves the query in both classes; `CLASS CASE` measures.
arguments <- as.list(stats::setNames(commandArgs(trailingOnly = TRUE), c("job", "case")))

object_file <- function(class) file.path(arguments$case, paste0(class, ".rds"))

memory <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}

megabytes <- function(x) as.numeric(utils::object.size(x)) / 2^20

prepare <- function() {
  data <- reticulate::import("anndata", convert = FALSE)$read_h5ad(file.path(arguments$case, "query.h5ad"))
  side <- STAMapper:::from_plain(STAMapper:::bridge("plain")$to_plain(
    reticulate::dict(counts = data$X, cells = data$obs, genes = data$var_names, coordinates = data$obsm["spatial"])
  ))
  dimnames(side$counts) <- list(side$genes, rownames(side$cells))
  side$coordinates <- cbind(x = side$coordinates[, 1], y = side$coordinates[, 2])
  side$cells$section <- factor(paste0("section", side$cells$section))
  side$cells$truth <- NA
  save <- function(x, name) {
    saveRDS(list(x = x, counts = megabytes(unname(side$counts))), object_file(name), compress = FALSE)
  }
  save(STAMapper:::new_seurat(side), "Seurat")
  save(STAMapper:::new_experiment(side), "SpatialExperiment")
}

measure <- function() {
  loadNamespace(arguments$job)
  saved <- readRDS(object_file(arguments$job))
  gc()
  cat("5", file = "/proc/self/clear_refs") # resets the peak
  held <- memory("VmRSS")
  reference <- file.path(arguments$case, "reference.h5ad")
  call <- function() STAMapper::annotate(saved$x, reference, label_key = "cell_type", progress = FALSE)
  first <- system.time(x <- call(), gcFirst = FALSE)[["elapsed"]]
  added <- memory("VmHWM") - held
  # The cell names on the embedding are the object's own strings, which object.size counts again.
  returned <- megabytes(x) - megabytes(saved$x) - if (arguments$job == "Seurat") megabytes(colnames(x)) else 0
  second <- system.time(x <- call(), gcFirst = FALSE)[["elapsed"]]
  figures <- list(first = first, second = second, added = added, returned = returned, counts = saved$counts)
  cat(jsonlite::toJSON(figures, auto_unbox = TRUE))
}

if (arguments$job == "prepare") prepare() else measure()
