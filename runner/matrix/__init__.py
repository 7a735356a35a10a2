"""From a command line to groups of cells. The room that knows Hydra."""
