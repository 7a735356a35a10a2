"""Step times and speedups, and whether they can be trusted."""
