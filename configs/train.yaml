# Every key and its default: `python train.py --help`, or docs/training.md.
defaults:
  - schema
  - _self_
  - backbone: mobilefacenet
  - head: arcface
  - teacher: none
  - data: folder
  - augment: default
  - optim: muon
  - logger: null
  - experiment: null
  - override hydra/job_logging: none

# facelet names and fills the run folder itself.
hydra:
  run:
    dir: .
  sweep:
    dir: runs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
  output_subdir: null
  hydra_logging:
    root:
      level: WARNING
    loggers:
      hydra:
        level: INFO
  help:
    app_name: facelet train
