app_name: torch-matrix
header: Which way of running a PyTorch model is fastest, and why?
footer: "Every key with its value: --cfg job. Hydra's own flags: --hydra-help"
template: |
  ${hydra.help.header}

    torch-matrix KEY=VALUE,VALUE ...     measure every combination
    torch-matrix mode=eager,trace,script
    torch-matrix best model=resnet18     find the fastest way, and write its code
    torch-matrix model=custom model.factory=net.py:build 'model.input_shape=[16]'
    torch-matrix model=hf model.name=distilbert/distilgpt2 mode=eager,compile
    torch-matrix mode=eager,compile -- python train.py    a script as it is

  == Commands (each has --help) ==
  ${commands:}

  == Ready sweeps: torch-matrix sweep=NAME ==
  ${ready_sweeps:}

  == Axes that change the work: each combination is a group of its own ==
  ${axes:work}

  == Axes that are compared within a group, against their first values ==
  ${axes:way}

  == Other keys ==
  versus         more keys to compare within a group:
                 task.optimizer=sgd,adam 'versus=[task.optimizer]'
  gate           true: exit with 4 if a cell is slower than the one that it is
                 held against, and with 3 if it is broken. For CI, with revision=
  limit.error    a cell whose results are further from the baseline's is wrong
  limit.time_s   the most seconds for the whole command
  measure        how hard to measure; measure.margin is the least that counts
  details        true: also show start-up, phases and every note
  explain        true: say what limits the step, which modules and functions
                 take its time, what holds the memory, and what loses accuracy
  layers         true: time each module, forward and backward
  profile        true: save a profiler trace of each cell
  dry_run        true: list the cells, and measure nothing
  tracking       none: log nothing to MLflow; tracking.uri names a store

  == Keys that do not apply to every command and workload ==
  ${exceptions:}

  == Values of the config groups ==
  $APP_CONFIG_GROUPS
  ${hydra.help.footer}
