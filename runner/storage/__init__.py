"""A sweep's folder and archive, the user's code that goes with it, and whether that code may run."""
