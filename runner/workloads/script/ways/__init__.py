"""What is handed over for a script, beside the ordinary settings of `runner.ways`."""
