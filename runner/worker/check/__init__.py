"""Does a cell compute the right thing? `inspection.py` puts the parts together."""
