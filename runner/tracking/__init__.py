"""Results to MLflow runs and back. The room that knows MLflow."""
