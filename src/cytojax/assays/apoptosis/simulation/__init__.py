"""Simulated movies of dying cells, and of the divisions and debris that resemble them, with ground truth."""
