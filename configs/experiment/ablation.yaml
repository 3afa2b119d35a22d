# @package _global_
# Fifteen minutes on one core: a base for comparing heads, teachers and augmentation.
defaults:
  - override /backbone: faceletnet
  - override /data: celeba

size: 56
backbone:
  width: 0.66
minutes: 15
trainer:
  accelerator: cpu
  threads: 1
  clock: cpu
  checks: 1
