# CelebA's people, and unlabelled faces of every age, skin tone and angle. The latter need a teacher.
name: celeba_diverse
path:
  - path: ${oc.env:FACELET_DATA,data}/celeba/train-*.zip
    weight: 2
  - ${oc.env:FACELET_DATA,data}/diverse/train-*.zip
# The three sets by which zoo models are chosen. The first also gives their thresholds.
dev:
  - ${oc.env:FACELET_DATA,data}/celeba/dev.zip
  - name: 16px
    pixels: 16
    far: 1e-3
  - name: profiles
    path: ${oc.env:FACELET_DATA,data}/diverse/dev-pose.zip
    enrol: "*_front.*"
    probe: "*_profile.*"
    far: 1e-3
