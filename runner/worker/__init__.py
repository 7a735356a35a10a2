"""What runs inside a replicate. The room that knows torch, and needs nothing else."""
