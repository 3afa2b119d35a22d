# The same for torchvision's classifiers.
name: torchvision
