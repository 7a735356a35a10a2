"""From the settings of a cell to the source of its `best.py`."""
