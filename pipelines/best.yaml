# The most accurate recipe: two networks whose evidence is averaged. docs/benchmarks.md has its scores and its cost.
#
#   lrn run pipelines/best.yaml --data ultrafine --out runs/best
model:
  encoder: answerdotai/ModernBERT-large
train:
  epochs: 1
  encoder_rate: 4.0e-5
ensemble:
  - model: {encoder: FacebookAI/roberta-large}
    train: {encoder_rate: 3.0e-5, frozen_layers: 4, seed: 1}
