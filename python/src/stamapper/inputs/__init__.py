"""Files and objects to validated counts, matched genes, labels and coordinates."""
