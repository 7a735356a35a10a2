"""Which of the user's files a process sees, and keeping it from changing them. It needs only the standard library."""
