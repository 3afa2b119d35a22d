# @package _global_
# A reference model.
defaults:
  - /recipe/distil@_global_
  - override /backbone: mobilenetv2_imagenet

name: mobilenetv2_112
size: 112
backbone:
  stages: 5
steps: 3120
optim:
  lr: 0.008
