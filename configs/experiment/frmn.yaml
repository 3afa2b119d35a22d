# @package _global_
# Sized like Espressif's FRMN: 56x56 in, 512 values out, and an int8 file of at most 1.2 MB.
defaults:
  - override /backbone: mobilenetv2

name: frmn
size: 56
backbone:
  stages: 5
  embedding: 512
