# @package _global_
# Sized like Espressif's MFN56_3X: 56x56 in, 512 values out, and an int8 file of at most 2.4 MB.
defaults:
  - override /backbone: mobilefacenet

name: mfn56_3x
size: 56
backbone:
  width: 1.35
  embedding: 512
