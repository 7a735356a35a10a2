# One group to a job, on a GPU of its own. Needs the `slurm` extra.
defaults:
  - submitit_slurm

timeout_min: 120
gpus_per_node: 1
cpus_per_task: 4
mem_gb: 32
