"""Measuring one group, here or wherever a launcher has put it."""
