# @package _global_
# A reference model.
defaults:
  - /recipe/distil@_global_
  - override /backbone: mobilefacenet

name: mobilefacenet_56
size: 56
steps: 3120
