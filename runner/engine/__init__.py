"""Running a planned sweep: starting its processes, measuring, and writing its files and MLflow runs."""
