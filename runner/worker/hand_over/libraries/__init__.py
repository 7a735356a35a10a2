"""For each source of models, the pipeline that is like its library's own. Each file has `plan`."""
