name: adaface
margin: 0.4
