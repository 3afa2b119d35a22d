# @package _global_
# Sized to stay twice as fast as EdgeFace-XXS on a CPU with VNNI, by an estimate from its MACs. It needs a GPU.
defaults:
  - /recipe/distil@_global_
  - override /backbone: faceletnet

name: facelet_m
size: 112
backbone:
  width: 1.2
  depth: 1.1
batch: 1024
steps: 31400
optim:
  lr: 0.009
  weight_decay: 0.025
  warmup: 0.01
