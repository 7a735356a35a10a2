"""One file for each command, and the few pieces that they share. They wire the rooms together.

A command's file defines `add_arguments(parser)` and `run(arguments)`, which returns the exit status.
"""

COMMANDS = {
    "report": "print a finished sweep again, in any format",
    "compare": "what differs between two sweeps, and which conclusions hold",
    "reproduce": "measure a sweep's cells here, then compare",
    "resume": "measure what an interrupted sweep left",
    "sync": "log to MLflow what is not there yet",
    "ui": "serve the MLflow UI and print the link to one sweep, or to two",
    "doctor": "what this machine offers, and how small a difference it resolves",
}
