"""One file for each mode. Its `prepare(model, example, **options)` returns what is timed; `describe` is optional."""
