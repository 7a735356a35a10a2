"""Intervals, and the one rule that turns them into verdicts. These take numbers, not cells."""
