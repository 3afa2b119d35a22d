# @package _global_
# The flagship.
defaults:
  - /recipe/distil@_global_
  - override /backbone: faceletnet

name: facelet_s
size: 112
batch: 1024
steps: 31400
optim:
  lr: 0.009
  weight_decay: 0.025
  warmup: 0.01
