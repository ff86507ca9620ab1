"""The HTML report, and the plots and image overlays that the assays share."""
