# Seurat objects, from version 3 on. Slots are read and set directly: the accessors copy whole layers, and validate the
# whole object at each change.

#' @export
cell_names.Seurat <- function(x) {
  rownames(x@meta.data)
}

#' @export
cell_table.Seurat <- function(x) {
  table <- x@meta.data
  table$active.ident <- unname(x@active.ident)[positions(rownames(table), names(x@active.ident))]
  table
}

#' @export
expression_of.Seurat <- function(x, layer, assay) {
  assay <- if (is.null(assay)) raw_assay(x) else choose_one(assay, names(x@assays), "assay")
  values <- x@assays[[assay]]
  layers <- chosen_layers(values, layer)
  genes <- rownames(values)
  pieces <- lapply(layers, function(name) {
    split <- inherits(values, "StdAssay")
    matrix <- if (split) values@layers[[name]] else methods::slot(values, name)
    list(
      matrix = by_column(if (inherits(values, "Assay5T")) Matrix::t(matrix) else matrix),
      columns = positions(cell_names(x), if (split) SeuratObject::Cells(values, layer = name) else colnames(matrix)),
      genes = match(if (split) SeuratObject::Features(values, layer = name) else rownames(matrix), genes)
    )
  })
  check_disjoint(stats::setNames(pieces, layers))
  list(
    pieces = pieces, genes = genes, gene_table = values[[]],
    source = paste0("assay ", assay, ", layer ", toString(layers))
  )
}

# match(), without its hash table in the usual case.
positions <- function(cells, among) {
  if (identical(cells, among)) seq_along(cells) else match(cells, among)
}

layers_named <- function(assay, name) {
  layers <- SeuratObject::Layers(assay)
  if (name %in% layers) name else layers[startsWith(layers, paste0(name, "."))]
}

# "counts" stands for every layer that it was split into. Without counts, the engine recognises log values.
chosen_layers <- function(assay, layer) {
  for (name in layer %||% c("counts", "data")) {
    layers <- layers_named(assay, as.character(name))
    if (length(layers) > 0) {
      return(layers)
    }
  }
  choose_one(layer %||% "counts", SeuratObject::Layers(assay), "layer")
}

# The active assay, unless it was derived (SCT, integrated, a sketch) from one with the raw counts of its genes in its
# cells. Visium HD's assays share their genes, but each has bins of its own.
raw_assay <- function(x) {
  active <- x@assays[[x@active.assay]]
  if (length(x@assays) == 1) {
    return(x@active.assay)
  }
  raw <- Filter(function(assay) {
    need_class(assay)
    !inherits(assay, "SCTAssay") && is.null(assay@misc$vst.out) && length(layers_named(assay, "counts")) > 0 &&
      mean(rownames(active) %in% rownames(assay)) > 0.5 && all(colnames(active) %in% colnames(assay))
  }, x@assays)
  cells <- vapply(raw, ncol, 0)
  c(names(raw)[order(-cells, names(raw) != x@active.assay)], x@active.assay)[[1]]
}

check_disjoint <- function(pieces) {
  for (later in seq_along(pieces)[-1]) {
    for (earlier in seq_len(later - 1)) {
      pair <- pieces[c(earlier, later)]
      if (any(pair[[1]]$genes %in% pair[[2]]$genes) && !all(is.na(pair[[1]]$columns + pair[[2]]$columns))) {
        fail("The layers ", paste(names(pair), collapse = " and "), " hold the same cells. Choose one with `layer`.")
      }
    }
  }
}

# Each image is a section. A cell in several images belongs to the largest, so that a cropped view is no section.
#' @export
places_of.Seurat <- function(x) {
  cells <- cell_names(x)
  images <- if (methods::.hasSlot(x, "images")) lapply(x@images, image_centres)
  if (length(images) == 0) {
    stored <- x@reductions[["spatial"]]
    return(list(coordinates = if (!is.null(stored)) stored@cell.embeddings[match(cells, rownames(stored)), 1:2]))
  }
  sizes <- vapply(images, nrow, 0L)
  largest_first <- order(-sizes)
  centres <- do.call(rbind, images[largest_first])
  rows <- match(cells, rownames(centres))
  image <- structure(rep(largest_first, sizes[largest_first])[rows], levels = names(images), class = "factor")
  list(coordinates = unname(centres)[rows, , drop = FALSE], sections = droplevels(image))
}

# One row a cell, under its name, at full resolution.
image_centres <- function(image) {
  need_class(image)
  if (inherits(image, "FOV")) {
    centres <- NULL
    for (boundary in image@boundaries[order(!vapply(image@boundaries, inherits, NA, "Centroids"))]) {
      if (is.null(centres) || !all(SeuratObject::Cells(boundary) %in% rownames(centres))) {
        found <- boundary_centres(boundary)
        centres <- rbind(centres, found[!rownames(found) %in% rownames(centres), , drop = FALSE])
      }
    }
    return(centres %||% matrix(0, 0, 2))
  }
  if (inherits(image, "VisiumV1")) {
    return(as.matrix(SeuratObject::GetTissueCoordinates(image, scale = NULL, cols = c("imagecol", "imagerow"))))
  }
  as.matrix(SeuratObject::GetTissueCoordinates(image)[, 1:2], rownames.force = TRUE)
}

# Even with full = FALSE, a compact segmentation gives a row a vertex.
boundary_centres <- function(boundary) {
  if (inherits(boundary, "Centroids")) {
    return(`rownames<-`(boundary@coords[, 1:2, drop = FALSE], boundary@cells))
  }
  points <- suppressMessages(SeuratObject::GetTissueCoordinates(boundary, full = FALSE))
  sums <- rowsum(cbind(points$x, points$y, rep(1, nrow(points))), as.character(points$cell), reorder = FALSE)
  sums[, 1:2, drop = FALSE] / sums[, 3]
}

#' @export
store.Seurat <- function(x, result) {
  key <- result$key
  x@meta.data <- with_columns(x@meta.data, result)
  for (name in names(x@assays)) {
    slot <- if (inherits(x@assays[[name]], "StdAssay")) "meta.data" else "meta.features"
    methods::slot(x@assays[[name]], slot)[[paste0(key, "_module")]] <-
      gene_modules(result, rownames(x@assays[[name]]))
  }
  # FetchData looks in a reduction for whatever starts with its key, so that must differ from the columns' prefix.
  x@reductions[[key]] <- NULL
  taken <- vapply(c(x@assays, x@reductions), function(part) sub("_$", "", c(part@key, "")[[1]]), "")
  wanted <- sub("^(?![A-Z])", "X", gsub("[^A-Z0-9]", "", toupper(key), perl = TRUE), perl = TRUE)
  prefix <- paste0(utils::tail(make.unique(c(taken, wanted), sep = "X"), 1), "_")
  names <- list(cell_names(x), paste0(prefix, seq_len(ncol(result$embedding))))
  x@reductions[[key]] <- SeuratObject::CreateDimReducObject(
    structure(result$embedding, dimnames = names), # `dimnames<-` would copy it
    key = prefix, assay = x@active.assay, global = TRUE
  )
  x@misc <- with_notes(x@misc, result)
  x
}

#' @export
stored.Seurat <- function(x, key) {
  reduction <- x@reductions[[key]]
  list(notes = x@misc, embedding = if (!is.null(reduction)) reduction@cell.embeddings[cell_names(x), , drop = FALSE])
}

#' @export
part_names.Seurat <- function(x) {
  c(names(x@assays), names(x@reductions), names(x@graphs), names(attr(x, "images")), names(x@misc))
}
