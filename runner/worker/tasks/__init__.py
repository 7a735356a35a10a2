"""One file for each task. Its `TASK` says what one step is."""
