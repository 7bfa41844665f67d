# λ, the weight of the graph's loss. docs/search.md describes these keys.
#
#   lrn tune --space tune/lambda.yaml --data ultrafine --out runs/lambda
trials: 4
space:
  model.graph.loss_weight: {low: 0.01, high: 30, log: true}
start:
  - {model.graph.loss_weight: 1}
