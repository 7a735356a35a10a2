"""One file for each source of models that has preprocessing. Its `preprocessing` takes the options of its `load`."""
