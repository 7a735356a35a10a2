"""Filling the output folder of `best`, and testing it as a user would."""
