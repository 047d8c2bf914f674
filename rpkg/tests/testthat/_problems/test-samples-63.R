# Extracted from test-samples.R:63

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "STAMapper", path = "..")
attach(test_env, warn.conflicts = FALSE)

# prequel ----------------------------------------------------------------------
samples <- list(
  "sce/muscat_kang" = c(1556, 1267, 2338396, 4),
  "seurat/v3_visium" = c(2696, 50, 72291, 1),
  "seurat/v4_panc8" = c(1000, 1000, 5296069.59, 0),
  "seurat/v4_pbmc_small" = c(80, 230, 19633, 0),
  "seurat/v5_object_vizgen_fov" = c(1058, 49, 73142, 1),
  "seurat/v5_object_vizgen_two_fovs" = c(1058, 49, 73142, 2),
  "seurat/v5_sct_made_here" = c(280, 2528, 572130, 0),
  "seurat/v5_split_layers_made_here" = c(280, 2528, 572130, 0),
  "seurat/v5_xenium_fov_made_here" = c(526, 27, 45726, 1),
  "spe/hoodscanr_cosmx" = c(2661, 50, 31579, 1),
  "spe/seraster_merfish" = c(6509, 155, 1578467.48, 1)
)
for (folder in names(samples)) {
  test_that(paste(folder, "converts with its true totals, and is annotated"), {
    x <- read_sample(folder)
    file <- converted(x)
    found <- c(rev(dim(file$counts)), sum(file$counts), nlevels(file$obs$section))
    for (number in 1:4) expect_equal(found[[number]], samples[[folder]][[number]], tolerance = 1e-7)
    expect_identical(colnames(file$counts), colnames(x))

    # As its own reference: the cells in which the most variable share of counts is high, and the others.
    shares <- t(as.matrix(file$counts)) / pmax(Matrix::colSums(file$counts), 1)
    telling <- shares[, which.max(apply(shares, 2, stats::var))]
    reference <- x
    reference$group <- unname(ifelse(telling > mean(telling), "high", "low"))
    labelled <- annotate(x, reference, label_key = "group", config = brief_training, progress = FALSE)
    expect_identical(class(labelled), class(x))
    expect_identical(colnames(labelled), colnames(x))
    expect_true(methods::validObject(labelled))
    expect_gt(evaluate(reference$group, labelled$stamapper_best)$macro_f1, 0.6)
  })
}

# test -------------------------------------------------------------------------
needs("Seurat")
case <- jsonlite::read_json(shared("bench", "cases.json"))$merfish_ileum
paths <- vapply(case[c("query", "reference")], function(side) shared("bench", "datasets", side$file), "")
objects <- lapply(paths, function(path) {
    file <- read_back(path)
    x <- suppressWarnings(SeuratObject::CreateSeuratObject(file$counts))
    x$label_original <- file$obs$label_original
    if (!is.null(file$spatial)) {
      points <- data.frame(x = file$spatial[, 1], y = file$spatial[, 2], cell = colnames(x))
      x[["tissue"]] <- SeuratObject::CreateFOV(points, type = "centroids", assay = "RNA")
    }
    x
  })
from_r <- annotate(objects$query, objects$reference, label_key = "label_original", seed = 3, progress = FALSE)
script <- "import sys, stamapper
stamapper.annotate(*sys.argv[1:3], label_key='label_original', seed=3, progress=False).cells.to_csv(sys.argv[3])"
table <- withr::local_tempfile(fileext = ".csv")
expect_identical(system2(reticulate::py_exe(), shQuote(c("-c", script, paths, table))), 0L)
from_python <- utils::read.csv(table, encoding = "UTF-8")
expect_identical(as.character(from_r$stamapper_label), from_python$stamapper_label)
expect_equal(unname(from_r$stamapper_confidence), from_python$stamapper_confidence, tolerance = 1e-4)
