"""The runner, measured beside its peers. See docs/benchmarks.md."""
