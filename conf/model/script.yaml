# These are filled in from what follows `--` on the command line.
source: script
script: null
place: null
command: []
folder: null
