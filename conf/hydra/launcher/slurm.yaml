# One group to a job, alone on its node. Needs the `slurm` extra.
defaults:
  - submitit_slurm

timeout_min: 120
additional_parameters:
  exclusive: true
