"""Building environments with uv. It needs only the standard library, since a host runs it before it has any other."""
