"""The user's own script, which follows `--` on the command line and runs unchanged."""
