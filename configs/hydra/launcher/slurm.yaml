# One SLURM job for each run of a sweep: python train.py -m hydra/launcher=slurm head=arcface,adaface ...
# Needs the `cluster` extra. For several GPUs in a job, raise gpus_per_node and tasks_per_node together.
defaults:
  - submitit_slurm

nodes: 1
gpus_per_node: 1
tasks_per_node: 1
cpus_per_task: 12
mem_gb: 64
timeout_min: 240
max_num_timeout: 20  # a job that times out is queued again, and resumes from its last save
