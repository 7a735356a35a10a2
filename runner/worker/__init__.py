"""The code that runs inside a replicate. It needs no library but torch."""
