"""Input and output: images, sample sheets, annotations and result files."""
