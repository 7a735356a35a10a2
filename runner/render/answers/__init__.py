"""What the commands say beyond a plain sweep: one file for each."""
