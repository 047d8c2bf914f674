test_that("every kind of matrix gives the same file", {
  needs("DelayedArray")
  counts <- random_counts()
  whole <- counts
  storage.mode(whole) <- "integer"
  kinds <- list(
    counts, whole, as.data.frame(counts), S4Vectors::DataFrame(counts), Matrix::Matrix(counts, sparse = FALSE),
    methods::as(sparse(counts), "RsparseMatrix"), methods::as(sparse(counts), "TsparseMatrix"),
    DelayedArray::DelayedArray(whole), DelayedArray::DelayedArray(sparse(counts * 2)) / 2
  )
  path <- withr::local_tempfile(fileext = ".h5ad")
  for (kind in kinds) {
    for (block_values in c(9, 35)) {
      convert(experiment(list(counts = kind)), path, NULL, NULL, NULL, block_values = block_values)
      expect_identical(as.matrix(read_back(path)$counts), counts)
    }
  }
})

test_that("a block that happens to be symmetric is written whole", {
  counts <- random_counts(5, 5)
  counts <- unname(counts + t(counts))
  expect_identical(unname(as.matrix(converted(experiment(list(counts)))$counts)), counts)
})

test_that("the counts are found under another name, or chosen", {
  counts <- random_counts()
  x <- experiment(list(logcounts = log1p(counts), umi = counts))
  expect_identical(as.matrix(converted(x)$counts), counts)
  expect_equal(as.matrix(converted(x, layer = "logcounts")$counts), log1p(counts), tolerance = 1e-6)
  expect_error(converted(x, layer = "counts"), "logcounts, umi", class = "stamapper_input_error")
})

test_that("coordinates, samples and gene columns come along", {
  x <- experiments()$query
  SummarizedExperiment::rowData(x)$symbol <- tolower(rownames(x))
  file <- converted(x)
  expect_identical(file$spatial, unname(SpatialExperiment::spatialCoords(x)))
  expect_identical(as.character(file$obs$section), x$sample_id)
  expect_identical(as.character(file$var$symbol), tolower(rownames(x)))
})

test_that("a failed conversion leaves an existing file as it was", {
  folder <- withr::local_tempdir()
  path <- file.path(folder, "cells.h5ad")
  writeLines("earlier", path)
  text <- experiment(list(counts = matrix("a", 3, 3)))
  expect_error(write_h5ad(text, path), "^The expression values are text", class = "stamapper_input_error")
  expect_identical(list.files(folder, all.files = TRUE, no.. = TRUE), "cells.h5ad")
  expect_identical(readLines(path), "earlier")
})

test_that("cells with missing or repeated names get the labels that they get in Seurat", {
  x <- experiments()$query
  for (names in list(NULL, rep_len(c("a", "b"), ncol(x)))) {
    colnames(x) <- names
    labelled <- predict(model(), x, progress = FALSE)
    expect_s4_class(labelled, "SpatialExperiment")
    expect_identical(colnames(labelled), names)
    expect_identical(labelled$stamapper_label, unname(annotated()$stamapper_label))
    expect_identical(dim(SingleCellExperiment::reducedDim(labelled, "stamapper")), c(400L, 32L))
  }
  expect_identical(SummarizedExperiment::rowData(labelled)$stamapper_module, annotated()[["RNA"]][[]]$stamapper_module)
  expect_identical(S4Vectors::metadata(labelled)$stamapper_attention, annotated()@misc$stamapper_attention)
  expect_identical(results(labelled[, 9:5])$cells$stamapper_best, labelled$stamapper_best[9:5])
})

test_that("a wrong name is an input error that starts with its argument", {
  x <- predict(model(), experiments()$query, progress = FALSE)
  path <- withr::local_tempfile()
  expect_error(write_h5ad(x, path, section_key = "absent"), "^`section_key", class = "stamapper_input_error")
  expect_error(write_h5ad(x, path, layer = "absent"), "^`layer", class = "stamapper_input_error")
  expect_error(evaluate("absent", x), "^`truth", class = "stamapper_input_error")
  expect_error(reannotate(x, "absent"), "^`labels", class = "stamapper_input_error")
  expect_error(results(x, 3), "^`key`", class = "stamapper_input_error")
})

test_that("a file that cannot be written is an input error", {
  x <- experiment(list(counts = random_counts()))
  expect_error(write_h5ad(x, withr::local_tempdir()), "^Cannot write .*space[.]$", class = "stamapper_input_error")
})

test_that("a sparse matrix is cut into blocks of any size, empty ones too", {
  counts <- random_counts(cells = 13)
  counts[, c(1:4, 8, 13)] <- 0
  path <- withr::local_tempfile(fileext = ".h5ad")
  for (block_values in c(1, 7, 17, 100)) {
    convert(experiment(list(counts = sparse(counts))), path, NULL, NULL, NULL, block_values = block_values)
    expect_identical(as.matrix(read_back(path)$counts), counts)
  }
})

test_that("genes without counts do not make the blocks smaller", {
  needs("DelayedArray")
  counts <- Matrix::sparseMatrix(1:40, 1:40, x = 1, dims = c(30000, 40))
  sizes <- integer()
  original <- block_slots
  local_mocked_bindings(block_slots = function(values, cells) {
    sizes <<- c(sizes, length(cells))
    original(values, cells)
  })
  convert(experiment(list(counts = counts)), withr::local_tempfile(), NULL, NULL, NULL, block_values = 25)
  expect_identical(sizes, c(25L, 15L))
  sizes <- integer()
  write_h5ad(experiment(list(counts = DelayedArray::DelayedArray(counts[, rep(1:40, 2)]))), withr::local_tempfile())
  expect_identical(sizes, c(66L, 14L))
})

test_that("cutting a matrix's slots gives what subsetting it gives, wherever the cells lie in it", {
  counts <- sparse(random_counts())
  for (columns in list(1:11, 4:9, 11:1, c(1:3, NA, 4:5), c(NA, 2L), c(1L, 3L, 2L, 4L))) {
    values <- list(pieces = list(list(matrix = counts, columns = columns, genes = 1:7)), genes = rownames(counts))
    for (cells in list(1L, 2L, seq_along(columns))) {
      block <- cell_block(values, cells)
      expect_identical(lapply(block_slots(values, cells), as.vector), list(block@x, block@i, block@p))
    }
  }
})
