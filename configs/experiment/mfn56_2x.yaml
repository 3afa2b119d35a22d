# @package _global_
# Sized like Espressif's MFN56_2X: 56x56 in, 512 values out, and an int8 file of at most 2.0 MB.
defaults:
  - override /backbone: mobilefacenet

name: mfn56_2x
size: 56
backbone:
  width: 1.2
  embedding: 512
