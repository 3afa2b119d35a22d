# Two backbones, two sizes and three heads, over three seeds: 36 runs of 30 epochs.
#   facelet study study=design data=casia data.path=PATH hydra/launcher=slurm out=studies/casia
#   facelet study study=design data=vggface2 data.path=PATH epochs=10 ...
backbone: [mobilefacenet, mobilenetv2]
size: [56, 112]
head: [arcface, triplet, softmax]
seed: [0, 1, 2]
batch: 512
suite: [lfw, cfp_fp]
