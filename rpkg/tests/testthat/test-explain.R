test_that("evaluate scores what can be counted by hand", {
  scores <- evaluate(c("T", "T", "NA", "NK", NA), c("T", NA, "NA", "novel_1", "T"), known = c("T", "NA"))
  expect_equal(scores[c("accuracy", "novel", "overall", "cells")], list(2 / 3, 1, 3 / 4, 4), ignore_attr = TRUE)
  expect_identical(scores$confusion["T", "unknown"], 1L)
  expect_identical(evaluate("T", "T")$accuracy, 1)
  expect_error(evaluate(1:3, 1:2), "3 cells", class = "stamapper_input_error")
})

test_that("the report shows a label as text", {
  x <- annotated()
  x$section <- paste("<script>", x$section)
  x <- predict(model(), x, section_key = "section", progress = FALSE)
  page <- report_text(x)
  expect_match(page, "Oligodendrocyte")
  expect_match(page, "&lt;script&gt; section_2")
  expect_no_match(page, "<script> section")
})

test_that("composition and Xenium's cell groups go by section", {
  x <- annotated()
  found <- composition(x)
  counted <- table(sub("_", "", x$section), x$stamapper_label)
  expect_identical(found$cells, counted[cbind(as.character(found$section), as.character(found$label))])
  expect_equal(sum(found$cells), ncol(x))

  paths <- write_cell_groups(x, file.path(withr::local_tempdir(), "groups.csv"))
  expect_identical(basename(paths), c("groups_section1.csv", "groups_section2.csv"))
  groups <- utils::read.csv(paths[[2]])
  expect_identical(groups$cell_id, colnames(x)[x$section == "section_2"])
  expect_identical(groups$group, as.character(x$stamapper_label[groups$cell_id]))
})

test_that("the gene tables agree with the stored result", {
  result <- results(annotated())
  top <- top_attention(annotated(), 1)
  expect_identical(top$gene, rownames(result$attention)[vapply(result$attention[top$type], which.max, 0L)])

  sets <- split(rownames(result$genes), result$genes$stamapper_module)
  gmt <- withr::local_tempfile(lines = paste(names(sets), "", vapply(sets, paste, "", collapse = "\t"), sep = "\t"))
  enriched <- enrich(annotated(), gmt)
  expect_identical(enriched, enrich(result, sets))
  expect_identical(enriched$gene_set, enriched$module)
  expect_equal(enriched$p_value, 1 / choose(nrow(result$genes), enriched$module_size))

  pair <- as.matrix(gene_embedding(result)[top$gene[1:2], -1])
  cosine <- sum(pair[1, ] * pair[2, ]) / prod(sqrt(rowSums(pair^2)))
  expect_equal(gene_similarity(result, top$gene[1:2])$similarity, cosine, tolerance = 1e-4)
  expect_equal(sum(similarity_by_sets(result, sets)$pairs), choose(nrow(result$genes), 2))
  expect_identical(c(table(joint_embedding(result, max_cells = 50)$dataset))[["query"]], 50L)
})

test_that("reannotate finds the cells whose labels were spoilt", {
  x <- annotated()
  spoilt <- utils::head(which(x$stamapper_label == "L4" & x$truth == "L4"), 5)
  x$old <- sub("Astrocyte", "Astro", replace(as.character(x$stamapper_label), spoilt, "Microglia"))
  x$old[x$stamapper_label == "unknown"] <- NA
  disputed <- reannotate(x, "old", label_map = c(Astro = "Astrocyte"))
  expect_setequal(rownames(disputed), colnames(x)[spoilt])
  expect_gt(mean(disputed$label_evidence), mean(disputed$existing_evidence))
})

test_that("the plots draw their tables", {
  x <- annotated()
  tables <- results(x)$tables
  drawn <- function(plot) nrow(ggplot2::layer_data(plot))
  expect_identical(drawn(plot_attention(x, 2)), 6L * length(unique(top_attention(x, 2)$gene)))
  expect_identical(drawn(plot_modules(x)), nrow(tables$module_means))
  expect_identical(drawn(plot_training(x)), nrow(tables$training))
  expect_setequal(as.character(plot_markers(x)$data$dataset), c("reference", "query"))
  shares <- plot_confusion(x, x$truth)$data
  expect_equal(c(tapply(shares$share, shares$truth, sum)), rep(1, 6), ignore_attr = TRUE)
  expect_error(plot_consensus(x), "scbol", class = "stamapper_input_error")
})
