# For hundreds of epochs with an online teacher: most faces are new ones.
mix: 0.6
reshape: 0.5
jitter: 0.5
light: 0.5
blur: 0.15
distance: 0.22
