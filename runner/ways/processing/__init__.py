"""From texts or images to answers: what `processing.py` and the MLflow model of a folder are put together from."""
