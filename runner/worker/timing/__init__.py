"""Clocks and timing loops, and the meters for memory, layers and operators."""
