"""One file for each format in which results are written."""
