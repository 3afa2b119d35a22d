# @package _global_
# Sized like Espressif's MFN56_1X: 56x56 in, 512 values out, and an int8 file of at most 1.6 MB.
defaults:
  - override /backbone: mobilefacenet

name: mfn56_1x
size: 56
backbone:
  width: 1.0
  embedding: 512
