name: triplet
margin: 0.3
mining: semihard
