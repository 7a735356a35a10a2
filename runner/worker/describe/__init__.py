"""What a replicate reports besides times."""
