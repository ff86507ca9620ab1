"""Simulated light-sheet recordings of a looped two-chambered heart, with their true labels and volumes."""
