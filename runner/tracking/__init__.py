"""Results to MLflow runs and back. The only package that imports MLflow."""
