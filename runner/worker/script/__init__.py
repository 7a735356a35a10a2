"""A script as it is: run in a copy of its folder, watched from outside, and let on one turn at a time."""
