# @package _global_
# MobileFaceNet on the ArcFace paper's schedule for its large set, MS1MV2 (Deng et al. 2019).
# Not yet run at full size.
defaults:
  - override /backbone: mobilefacenet
  - override /head: arcface
  - override /data: vggface2
  - override /augment: flip
  - override /optim: sgd

name: vggface2_arcface
batch: 512
steps: 180000
head:
  scale: 64
optim:
  weight_decay: 0.0005
  drops: [0.5556, 0.8889]
