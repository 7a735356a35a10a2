"""Formatting results for the terminal, Markdown, CSV, JSON and HTML."""
