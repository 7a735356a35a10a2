"""What is said about any sweep, in every format: its sentences, tables and notes."""
