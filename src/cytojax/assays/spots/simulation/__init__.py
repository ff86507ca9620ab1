"""Simulated fluorescence stacks of spots in tissue, with ground-truth positions."""
