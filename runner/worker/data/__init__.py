"""The batches that a model is called on."""
