"""Simulated phase-contrast and fluorescence movies of degenerating axons, with ground-truth labels."""
