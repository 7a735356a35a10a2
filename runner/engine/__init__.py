"""A planned sweep, from its first process to its files and MLflow runs. It connects the packages below it."""
