# Rates, dropout and λ together. With 4 epochs, ASHA can stop a trial after 1 or 2.
#
#   lrn tune --space tune/training.yaml --data ultrafine --out runs/training --set train.epochs=4
trials: 40
space:
  train.encoder_rate: {low: 1.0e-5, high: 2.0e-4, log: true}
  train.offset_rate: {low: 5.0e-5, high: 2.0e-3, log: true}
  train.reasoning_rate: {low: 2.0e-4, high: 3.0e-3, log: true}
  train.batch_size: [8, 16, 32]
  model.decoder.dropout: {low: 0, high: 0.6}
  model.graph.loss_weight: {low: 0.01, high: 30, log: true}
