# BiocCheck on the given tarball, less the checks that ask Bioconductor's and CRAN's servers.
checks <- BiocCheck::BiocCheck(
  commandArgs(trailingOnly = TRUE),
  `no-check-deprecated` = TRUE, `no-check-version-num` = TRUE, `no-check-CRAN` = TRUE, `no-check-bioc-help` = TRUE,
  `no-check-bioc-views` = TRUE
)
quit(status = checks$getNum("error") > 0)
