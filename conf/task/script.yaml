step: script
strategies: [params]
args: {} # +args.NAME, for {NAME} in the command
protect: true # run only where the system can keep the script from changing your files
fused: false
workers: null # of every DataLoader; by default, as the script has them
persistent: false # a DataLoader keeps its workers from epoch to epoch
which_model: null # the name of a module's class
which_optimizer: auto # that ends a step: 1, 2, ... in the order of their first steps, or `none` for the model's calls
