"""Measuring the cells of a stored sweep: `reproduce` and `resume`."""
