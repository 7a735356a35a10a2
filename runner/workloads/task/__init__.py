"""A model, and a step that the runner takes with it."""
