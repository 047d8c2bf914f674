"""Normalisation, gene selection, sketches and neighbour graphs."""
