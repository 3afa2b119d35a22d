# @package _global_
# MobileFaceNet on the CASIA schedule of the ArcFace paper (Deng et al. 2019).
# Not yet run at full size.
defaults:
  - override /backbone: mobilefacenet
  - override /head: arcface
  - override /data: casia
  - override /augment: flip
  - override /optim: sgd

name: casia_arcface
batch: 512
steps: 32000
head:
  scale: 64
optim:
  weight_decay: 0.0005
  drops: [0.625, 0.875]
