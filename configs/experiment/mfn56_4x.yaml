# @package _global_
# Sized like Espressif's MFN56_4X: 56x56 in, 512 values out, and an int8 file of at most 3.7 MB.
defaults:
  - override /backbone: mobilefacenet

name: mfn56_4x
size: 56
backbone:
  width: 1.75
  embedding: 512
