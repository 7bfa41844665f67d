# The bundled sample has few rows, so it takes more passes over them than the default.
train:
  epochs: 4
