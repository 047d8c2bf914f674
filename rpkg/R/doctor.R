#' Check the set-up
#'
#' Reports the versions in R and in Python and the device, tries the engine, and explains the known clashes: an old
#' libstdc++, two OpenMP runtimes, and an engine of another version. It is the twin of `stamapper doctor`.
#'
#' @return The lines that it prints, invisibly.
#' @examples
#' doctor()
#' @export
doctor <- function() {
  packages <- c("STAMapper", "reticulate", "Seurat", "SeuratObject", "SingleCellExperiment", "SpatialExperiment")
  versions <- vapply(packages, function(name) {
    if (nzchar(system.file(package = name))) as.character(utils::packageVersion(name)) else "(not installed)"
  }, "")
  lines <- c(R.version.string, toString(paste(packages, versions)), tryCatch(
    engine_check(),
    error = function(error) paste("Problem:", conditionMessage(error))
  ))
  writeLines(lines)
  invisible(lines)
}

engine_check <- function() {
  report <- ask("doctor", stats::setNames(list(), character()))
  if (isolated(NULL)) {
    return(c(report, "The engine runs in a process of its own (isolate = TRUE)."))
  }
  # The report tried torch in a new process, where R's own libraries cannot clash with it.
  tryCatch(
    {
      explaining(reticulate::import("torch"))
      c(report, "torch loads inside R.")
    },
    error = function(error) c(report, paste("Problem inside R:", conditionMessage(error)))
  )
}
