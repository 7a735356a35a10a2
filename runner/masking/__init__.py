"""Recognizing secrets, and keeping them out of all that is stored. Replicates import it, so it needs no library."""
