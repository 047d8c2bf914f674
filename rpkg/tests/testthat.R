library(testthat)
library(STAMapper)

test_check("STAMapper")
