# R values as trees of text, numbers and arrays, which reticulate carries unchanged. It would otherwise turn a missing
# string into "NA", and a vector of one into a scalar. stamapper/bridge/plain.py is the other end.

to_plain <- function(x) {
  if (is.data.frame(x)) {
    index <- if (.row_names_info(x) > 0) rownames(x)
    return(plain_frame(x, index))
  }
  if (is.list(x)) {
    return(lapply(x, to_plain))
  }
  if (is.null(x) || is.matrix(x)) {
    return(x)
  }
  if (length(x) == 1 && is.null(dim(x)) && !is.factor(x)) x else plain_column(x)
}

plain_frame <- function(columns, index, rows = nrow(columns)) {
  list(
    .kind = "frame", rows = rows, index = if (!is.null(index)) as_text(index),
    names = as_text(names(columns)), columns = unname(lapply(columns, plain_column))
  )
}

plain_column <- function(x) {
  if (is.numeric(x) || is.logical(x) && !anyNA(x)) {
    return(as.array(if (anyNA(x)) as.double(x) else as.vector(x)))
  }
  if (!is.factor(x) && !anyNA(x)) {
    return(list(.kind = "text", values = as_text(x)))
  }
  x <- as_factor(x)
  codes <- as.integer(x) - 1L
  list(.kind = "factor", codes = as.array(replace(codes, is.na(codes), -1L)), levels = as_text(levels(x)))
}

# Bytes that are not valid text, as from a file read in the wrong encoding, are spelled out as R prints them: <e9>.
as_text <- function(x) {
  text <- iconv(enc2utf8(as.character(x)), "UTF-8", "UTF-8", sub = "byte")
  if (length(text) > 1) text else as.list(text)
}

# Levels in order of appearance, which needs no locale and no sort. NA is never a level.
as_factor <- function(x) {
  if (is.factor(x) && !anyNA(levels(x))) {
    return(x)
  }
  x <- as.character(x)
  factor(x, levels = unique(x))
}

from_plain <- function(x) {
  if (!is.list(x)) {
    return(if (length(dim(x)) == 1) as_column(x) else x)
  }
  switch(x[[".kind"]] %||% "list",
    list = lapply(x, from_plain),
    text = as_column(as.character(x$values)),
    factor = {
      codes <- as.integer(x$codes) + 1L
      structure(replace(codes, codes == 0L, NA), levels = as.character(x$levels), class = "factor")
    },
    frame = {
      columns <- lapply(lapply(x$columns, from_plain), function(column) if (is.array(column)) c(column) else column)
      frame <- list2DF(stats::setNames(columns, as.character(x$names)), x$rows)
      if (!is.null(x$index)) rownames(frame) <- make.unique(as.character(x$index))
      frame
    },
    sparse = methods::new(
      methods::getClass("dgCMatrix", where = asNamespace("Matrix")),
      x = as.double(x$x), i = as.integer(x$i), p = as.integer(x$p), Dim = rev(x$shape)
    )
  )
}

# A column of one value keeps its dimension, so that it goes back to Python as a column.
as_column <- function(x) {
  if (length(x) == 1) as.array(x) else `attributes<-`(x, NULL) # as.vector() would copy it
}

# Arguments as Python takes them: whole numbers as integers, vectors as lists, named ones as dictionaries, NA as None.
as_option <- function(x) {
  if (is.null(x) || is.list(x) || length(x) != 1 || !is.null(names(x))) {
    return(if (!is.null(x)) lapply(x, as_option))
  }
  whole <- is.double(x) && isTRUE(x == round(x) && abs(x) <= .Machine$integer.max)
  if (whole) as.integer(x) else if (!is.na(x)) as.vector(x)
}

# `gene_map` or `label_map`: a path, or a table of pairs, in which a name can repeat.
as_pairs <- function(x, argument) {
  if (is.null(x) || is.data.frame(x)) {
    return(to_plain(x))
  }
  if (is.null(names(x))) {
    if (!is_path(x)) fail("`", argument, "` must be a named vector, a data frame of two columns, or a file name.")
    return(path.expand(x))
  }
  to_plain(data.frame(from = rep(names(x), lengths(x)), to = as.character(unlist(x, use.names = FALSE))))
}
