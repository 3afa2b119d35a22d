# For long runs with an online teacher: most faces are new ones.
mix: 0.9
reshape: 0.5
light: 0.5
blur: 0.12
distance: 0.2
