# @package _global_
# The zoo's recipe: match an online teacher on faces that are mostly blends of two people.
# These settings are for a GPU: `python -m facelet.publish train` has those for a CPU.
defaults:
  - override /head: none
  - override /teacher: edgeface_xs
  - override /data: celeba_diverse
  - override /augment: strong

turned: 0.3
batch: 768
optim:
  lr: 0.012
  weight_decay: 0.04
