# The paper's ablations, each trained to the end. They apply to any recipe that has a decoder.
#
#   lrn tune [RECIPE] --space tune/ablations.yaml --data ultrafine --out runs/ablations
grace_epochs: null
variants:
  whole: {}
  no premise attention: {model.decoder.premise_attention: false}
  no contextual attention: {model.decoder.contextual_attention: false}
  cross-entropy: {model.decoder.loss: cross_entropy}
  no induction: {model.graph.enabled: false}
  context attributes only: {attributes.entity: false}
  entity attributes only: {attributes.templates: []}
