VERSION = "0.1.0"
FORMAT = 1  # of results.json and the samples beside it; see docs/results.md
