# Mirroring alone, as in the ArcFace and MobileFaceNet papers.
jitter: 0
light: 0
dark: 0
blur: 0
distance: 0
occlusion: 0
