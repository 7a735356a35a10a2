"""A script in a replicate: it has the main thread, is watched through hooks, and waits between turns."""
