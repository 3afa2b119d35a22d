# @package _global_
# The schedule of the MobileFaceNet paper (Chen et al. 2018), with one weight decay for all layers.
# Not yet run at full size.
defaults:
  - override /backbone: mobilefacenet
  - override /head: arcface
  - override /data: casia
  - override /augment: flip
  - override /optim: sgd

name: casia_mobilefacenet
backbone:
  activation: prelu
batch: 512
steps: 60000
head:
  scale: 64
optim:
  weight_decay: 0.00004
  drops: [0.6, 0.8667, 0.9667]
