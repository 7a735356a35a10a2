"""Finding and reading sweeps that have run."""
