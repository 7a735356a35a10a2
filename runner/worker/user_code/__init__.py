"""Finding and importing the user's code, and keeping it to the cell's threads."""
