"""Frozen records and their JSON: all that passes between the packages. Standard library only."""
