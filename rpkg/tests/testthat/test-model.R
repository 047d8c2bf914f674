test_that("a saved model gives the labels of annotate, and Python opens the same file", {
  path <- save_model(model(), withr::local_tempfile(fileext = ".stamapper"))
  loaded <- load_model(path)
  expect_identical(loaded, model())
  expect_identical(predict(loaded, tissue()$query, inplace = FALSE, progress = FALSE)$cells, results(annotated())$cells)
  expect_output(print(loaded), reticulate::py_repr(reticulate::import("stamapper")$load(path)), fixed = TRUE)

  writeLines("not a model", path)
  expect_error(load_model(path), basename(path), class = "stamapper_input_error")
})

test_that("a path as the query gives a result, or a file", {
  path <- write_h5ad(tissue()$query, withr::local_tempfile(fileext = ".h5ad"))
  result <- predict(model(), path, progress = FALSE)
  expect_identical(result$cells, results(annotated())$cells)
  expect_identical(result$sections, unname(factor(sub("_", "", annotated()$section))))
  out <- withr::local_tempfile(fileext = ".csv")
  expect_identical(predict(model(), path, out = out, progress = FALSE), path)
  expect_identical(utils::read.csv(out)$stamapper_best, as.character(annotated()$stamapper_best))
})

test_that("gene_map finds renamed genes", {
  x <- experiments()$query
  genes <- rownames(x)
  rownames(x) <- paste0("other", seq_along(genes))
  expect_error(predict(model(), x, progress = FALSE), "gene_map", class = "stamapper_input_error")
  labelled <- predict(model(), x, gene_map = stats::setNames(genes, rownames(x)), progress = FALSE)
  expect_identical(labelled$stamapper_best, unname(annotated()$stamapper_best))
})

test_that("attention comes by cell and gene", {
  weights <- attention(model(), tissue()$query, progress = FALSE)
  expect_identical(dimnames(weights), list(colnames(annotated()), rownames(results(annotated())$attention)))
  counts <- t(as.matrix(SeuratObject::LayerData(annotated(), "counts")[names(weights), ]))
  expect_gt(mean(weights[counts > 0]), mean(weights[counts == 0]))
})
