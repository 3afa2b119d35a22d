# Any convolutional network of timm's: backbone.model=NAME, and backbone.pretrained=true for its ImageNet weights.
name: timm
