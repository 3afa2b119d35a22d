name: cosface
margin: 0.35
