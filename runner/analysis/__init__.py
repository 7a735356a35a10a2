"""From samples to results. Pure functions of records."""
