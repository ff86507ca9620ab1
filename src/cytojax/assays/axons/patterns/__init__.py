"""Classify the four patterns of axon degeneration from the label transitions of a movie."""
