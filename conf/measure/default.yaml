# `Effort` in runner/records/setup.py has the defaults.
