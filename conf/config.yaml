defaults:
  - schema # runner/records/setup.py: the type and default of every top-level key
  - _self_
  - task: inference # before `model`, so that a model can choose its own
  - model: squeezenet1_0
  - mode: eager
  - measure: default
  - tracking: mlflow
  - sweep: null
  - override hydra/sweeper: matrix
  - override hydra/help: matrix
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  default: # what a model gets unless its own file or the command line says otherwise
    batch_size: 1
    optimizer: sgd
    lr: 0.001
    samples: 64

hydra:
  mode: MULTIRUN
  output_subdir: null
  job:
    name: torch-matrix
    chdir: false
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}-${random_suffix:}
    subdir: jobs
