"""The passes of `explain=true`. None of them runs during a cell's timed steps."""
