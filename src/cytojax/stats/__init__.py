"""Hypothesis tests, dose-response fits, cross-validation by subject, classifiers and segmentation metrics."""
