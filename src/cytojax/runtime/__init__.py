"""Devices, compilation and progress."""
