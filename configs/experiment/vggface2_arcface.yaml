# @package _global_
# MobileFaceNet on the VGGFace2 schedule of the ArcFace paper's first version (Deng et al. 2018).
# Not yet run at full size.
defaults:
  - override /backbone: mobilefacenet
  - override /head: arcface
  - override /data: vggface2
  - override /augment: flip
  - override /optim: sgd

name: vggface2_arcface
batch: 512
steps: 200000
head:
  scale: 64
optim:
  weight_decay: 0.0005
  drops: [0.5, 0.7, 0.8]
