name: arcface
margin: 0.5
