"""Frozen records and their JSON: all that passes between the rooms. Standard library only."""
