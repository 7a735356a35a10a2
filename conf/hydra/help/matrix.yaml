app_name: torch-matrix
header: Which way of running a PyTorch model is fastest, and why?
footer: "Hydra's own flags: torch-matrix --hydra-help"
template: |
  ${hydra.help.header}

    torch-matrix KEY=VALUE,VALUE ...     measure every combination
    torch-matrix mode=eager,trace,script
    torch-matrix model=custom model.factory=net.py:build 'model.input_shape=[16]'

  == Commands (each has --help) ==
  ${commands:}

  == Ready sweeps: torch-matrix sweep=NAME ==
  ${ready_sweeps:}

  == Values of the other axes ==
  ${axis_values:}

  == Config groups ==
  $APP_CONFIG_GROUPS
  == Config ==
  $CONFIG
  ${hydra.help.footer}
