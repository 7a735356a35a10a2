"""One file for each source of models. Its `load(**options)` returns a `Source`; `validate` is optional."""
