"""Where groups are measured: in this process, or as the jobs of a launcher."""
