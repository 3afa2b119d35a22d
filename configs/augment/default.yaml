# The shares in AugmentConfig.
flip: 0.5
