# EdgeFace-XS (George et al. 2024).
path: edgeface_xs.safetensors
timm: edgenext_x_small
