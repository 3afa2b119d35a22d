# @package _global_
# What `make demo` trains: a tiny network on drawn faces.
defaults:
  - override /backbone: faceletnet
  - override /head: cosface
  - override /data: synthetic

name: demo
size: 56
backbone:
  width: 0.33
  depth: 0.6
  embedding: 64
data:
  synthetic: 400
batch: 64
steps: 400
minutes: 3
trainer:
  checks: 4
