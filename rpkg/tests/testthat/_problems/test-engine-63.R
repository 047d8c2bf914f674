# Extracted from test-engine.R:63

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "STAMapper", path = "..")
attach(test_env, warn.conflicts = FALSE)

# test -------------------------------------------------------------------------
path <- withr::local_tempfile()
saveRDS(tissue(), path)
process <- rscript(c(
    sprintf("sides <- readRDS(%s)", deparse(path)),
    "x <- annotate(sides$query, sides$reference, isolate = TRUE)",
    "options(stamapper.isolate = TRUE)",
    "invisible(list(report(x, tempfile(fileext = '.html')), reannotate(x, 'truth')))",
    sprintf("saveRDS(results(x), %s)", deparse(path)),
    "cat('OpenMP loaded:', any(c('torch', 'sklearn', 'numba') %in% names(reticulate::import('sys')$modules)))"
  ))
output <- process$read_all_output()
expect_match(output, "OpenMP loaded: FALSE")
expect_match(output, "assay RNA, layer counts.*genes")
expect_identical(readRDS(path)$cells$stamapper_label, results(annotated())$cells$stamapper_label)
expect_equal(readRDS(path), results(annotated()), tolerance = 1e-3)
