"""What the R package calls: `h5ad.write_h5ad` and `requests.call`. Neither imports torch unless asked to."""
