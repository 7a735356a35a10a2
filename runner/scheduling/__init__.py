"""Measuring one group: sets, heats, turns and warm-up."""
