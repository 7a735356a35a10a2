"""Worker processes, their turns, and the machine that they share."""
