name: adaface
margin: 0.4
scale: 64
