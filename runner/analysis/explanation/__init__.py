"""What `explain=true` and `layers=true` have measured, summed up."""
