# @package _global_
# For microcontrollers.
defaults:
  - /recipe/distil@_global_
  - override /backbone: faceletnet

name: facelet_xs
size: 56
backbone:
  width: 0.66
batch: 1024
steps: 31400
optim:
  lr: 0.009
  weight_decay: 0.025
  warmup: 0.01
