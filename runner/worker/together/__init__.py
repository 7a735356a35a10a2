"""A replicate that is one of several processes: how it meets the others, and data-parallel training."""
