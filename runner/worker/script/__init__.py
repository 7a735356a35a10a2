"""Timing an unmodified script: it runs in a copy of its folder, is watched through hooks, and waits between turns."""
