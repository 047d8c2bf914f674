"""Results to files, a block at a time."""
