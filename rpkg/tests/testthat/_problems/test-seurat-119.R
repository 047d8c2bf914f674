# Extracted from test-seurat.R:119

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "STAMapper", path = "..")
attach(test_env, warn.conflicts = FALSE)

# test -------------------------------------------------------------------------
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
