# Drawn faces. They need no download, and teach nothing about real ones.
name: synthetic
synthetic: 600
