"""The frozen dataclasses that the packages exchange, and their JSON. Imports only the standard library."""
