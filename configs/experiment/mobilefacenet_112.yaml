# @package _global_
# A reference model.
defaults:
  - /recipe/distil@_global_
  - override /backbone: mobilefacenet

name: mobilefacenet_112
size: 112
steps: 3120
