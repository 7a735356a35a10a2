"""`model.dataset`: a file of texts or a folder of images, as batches for the model. Start at `reading.py`."""
