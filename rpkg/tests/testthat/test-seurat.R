test_that("split layers are aligned by cell name, at any block size", {
  counts <- random_counts(cells = 23)
  x <- seurat(counts)
  x[["RNA"]] <- split(x[["RNA"]], f = rep_len(c("b", "a", "c"), 23))
  path <- withr::local_tempfile(fileext = ".h5ad")
  for (block_values in c(1, 30, 1e6)) {
    convert(x, path, NULL, NULL, NULL, block_values = block_values)
    expect_identical(as.matrix(read_back(path)$counts), counts)
  }
})

test_that("merged objects with different genes are aligned by gene name", {
  counts <- random_counts(cells = 10)
  counts[1, 1:5] <- counts[7, 6:10] <- 0
  x <- merge(seurat(counts[7:2, 1:5]), seurat(counts[1:6, 6:10]))
  expect_identical(as.matrix(converted(x)$counts)[rownames(counts), ], counts)
})

test_that("layers of the same cells are joined if their genes differ, and refused if not", {
  counts <- random_counts()
  x <- seurat(counts)
  x[["RNA"]] <- SeuratObject::CreateAssay5Object(list(a = sparse(counts[1:4, ]), b = sparse(counts[5:7, ])))
  expect_identical(as.matrix(converted(x)$counts), counts)
  x[["RNA"]] <- SeuratObject::CreateAssay5Object(list(a = sparse(counts), b = sparse(2 * counts)))
  expect_error(converted(x), "counts.a and counts.b hold the same cells", class = "stamapper_input_error")
  expect_identical(as.matrix(converted(x, layer = "counts.b")$counts), 2 * counts)
})

test_that("raw counts stand in for an integrated or a sketch assay, but not for another modality", {
  counts <- random_counts()
  x <- seurat(counts)
  suppressWarnings(x[["integrated"]] <- SeuratObject::CreateAssayObject(data = sparse(counts[1:5, ] - 0.5)))
  x[["sketch"]] <- SeuratObject::CreateAssay5Object(sparse(counts[, 1:4]))
  proteins <- counts[1:3, ] + 1
  rownames(proteins) <- c("CD3", "CD4", "CD8")
  suppressWarnings(x[["ADT"]] <- SeuratObject::CreateAssayObject(data = sparse(proteins)))
  for (active in c("integrated", "sketch", "ADT")) {
    SeuratObject::DefaultAssay(x) <- active
    expect_identical(as.matrix(converted(x)$counts), if (active == "ADT") proteins else counts)
  }
  expect_identical(as.matrix(converted(x, assay = "sketch")$counts), counts * (col(counts) <= 4))
  expect_error(converted(x, assay = "SCT"), "RNA, integrated, sketch, ADT")
  expect_error(converted(x, assay = "RNA", layer = "raw"), "Use one of: counts")
})

test_that("the active size of Visium HD bins is kept, though a smaller one has more of them", {
  counts <- random_counts()
  x <- merge(seurat(counts[, 1:8]), SeuratObject::CreateSeuratObject(sparse(counts[, 9:11]), assay = "Spatial.016um"))
  SeuratObject::DefaultAssay(x) <- "Spatial.016um"
  expect_identical(as.matrix(converted(x)$counts), counts * (col(counts) > 8))
})

test_that("an SCT assay is used only on request", {
  expect_equal(sum(converted(read_sample("seurat/v5_sct_made_here"), assay = "SCT")$counts), 473865)
})

test_that("each FOV is a section, and a cell in none keeps its row", {
  x <- read_sample("seurat/v5_object_vizgen_two_fovs")
  file <- converted(x)
  for (name in names(x@images)) {
    centroids <- x@images[[name]]@boundaries$centroids
    rows <- match(centroids@cells, colnames(x))
    expect_equal(file$spatial[rows, ], unname(centroids@coords))
    expect_setequal(which(file$obs$section == name), rows)
  }
  expect_identical(sum(is.na(file$spatial[, 1])), 12L)
})

test_that("a segmentation gives one point for each cell, and a cropped view is no section", {
  x <- seurat(random_counts(cells = 3))
  corners <- data.frame(
    x = c(0, 2, 2, 0) + rep(c(30, 10, 20), each = 4), y = c(0, 0, 4, 4), cell = rep(c("c3", "c1", "c2"), each = 4)
  )
  view <- SeuratObject::CreateCentroids(data.frame(x = c(11, 21), y = 2, cell = c("c1", "c2")), nsides = 6, radius = 1)
  x[["zoom"]] <- SeuratObject::CreateFOV(view, assay = "RNA", key = "zoom_")
  for (compact in c(FALSE, TRUE)) {
    outlines <- SeuratObject::CreateSegmentation(corners, compact = compact)
    suppressWarnings(x[["whole"]] <- SeuratObject::CreateFOV(outlines, assay = "RNA", key = "whole_"))
    file <- converted(x)
    expect_equal(file$spatial, cbind(c(11, 21, 31), 2))
    expect_identical(levels(file$obs$section), "whole")
  }
})

test_that("Visium, Slide-seq and STARmap coordinates are at full resolution, with x first", {
  x <- read_sample("seurat/v3_visium")
  spots <- x@images$anterior1@coordinates[colnames(x), ]
  expect_equal(converted(x)$spatial, cbind(spots$imagecol, spots$imagerow))

  x <- seurat(random_counts(cells = 3))
  beads <- data.frame(a = c(3, 1, 2), b = c(30, 10, 20), row.names = c("c3", "c1", "c2"))
  image <- function(class, ...) {
    methods::new(methods::getClass(class, where = asNamespace("Seurat")), assay = "RNA", key = "slice_", ...)
  }
  spots <- list(centroids = SeuratObject::CreateCentroids(beads, radius = 1))
  images <- list(
    image("SlideSeq", coordinates = beads), image("STARmap", coordinates = beads),
    image("VisiumV2", boundaries = spots, scale.factors = Seurat::scalefactors(1, 1, 0.2, 0.05))
  )
  for (one in images) {
    x@images <- list(slice = one)
    expect_equal(converted(x)$spatial, cbind(1:3, c(10, 20, 30)))
  }
})

test_that("metadata keeps its missing values, its odd names, and the identities", {
  x <- seurat(random_counts(cells = 4))
  x@meta.data[["type/kind"]] <- c("NA", NA, "c\u00e9lula", "L2/3")
  x$slide <- c(2L, 2L, NA, 10L)
  x@meta.data$misread <- "caf\xe9"
  x@meta.data$latin1 <- iconv("caf\u00e9", "UTF-8", "latin1")
  x@meta.data$day <- as.Date("2020-01-31")
  SeuratObject::Idents(x) <- c("T", "B", "T", "B")
  obs <- converted(x, section_key = "slide")$obs
  expect_identical(c(levels(obs$misread), levels(obs$latin1), obs$day[[1]]), c("caf<e9>", "caf\u00e9", "2020-01-31"))
  expect_identical(as.character(obs$type_kind), c("NA", NA, "c\u00e9lula", "L2/3"))
  expect_identical(as.character(obs$section), c("2", "2", NA, "10"))
  expect_identical(as.character(obs$active.ident), c("T", "B", "T", "B"))
  expect_error(converted(x, section_key = "slice"), "orig.ident.*slide", class = "stamapper_input_error")
})

test_that("Seurat's own plots show the results at once", {
  x <- annotated()
  expect_identical(Seurat::DimPlot(x, reduction = "stamapper", group.by = "stamapper_label")$data$stamapper_label,
    unname(x$stamapper_label),
    ignore_attr = TRUE
  )
  plots <- list(
    Seurat::ImageDimPlot(x, fov = "section2", group.by = "stamapper_label"),
    Seurat::FeaturePlot(x, "stamapper_prob_L2/3", reduction = "stamapper"),
    Seurat::FeaturePlot(x, "stamapper_module_1", reduction = "stamapper")
  )
  expect_identical(vapply(plots, function(plot) nrow(ggplot2::layer_data(plot[[1]])), 0L), c(200L, 400L, 400L))
  expect_false(anyNA(x[["RNA"]][[]][results(x)$info$genes, "stamapper_module"]))
})
