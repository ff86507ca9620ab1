"""The readers of each image format. A reader parses headers into scenes, whose pixels are read one plane at a time."""
