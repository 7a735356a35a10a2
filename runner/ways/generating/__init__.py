"""What the runtimes with a generation loop of their own share."""
