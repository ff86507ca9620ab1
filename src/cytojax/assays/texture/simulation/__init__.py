"""Simulated OCT volumes of cells whose mitochondria fragment, with ground truth."""
