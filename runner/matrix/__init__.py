"""Turning a command line into groups of cells, with Hydra."""
