# @package _global_
# For the smallest microcontrollers: 256 KB of flash and 96 KB of arena.
defaults:
  - /recipe/distil@_global_
  - override /backbone: faceletnet

name: facelet_xxs
size: 56
backbone:
  width: 0.42
  depth: 0.9
  min_channels: 24
  embedding: 128
batch: 1024
steps: 31400
optim:
  lr: 0.009
  weight_decay: 0.025
  warmup: 0.01
