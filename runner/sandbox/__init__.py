"""Keeping a process from changing the user's files, by what Linux offers. It imports only the standard library."""
