# The paper's "BERT [in-house]": its encoder under a multi-label classifier, with no reasoning.
extends: paper_no_induction.yaml
model:
  readout: linear
  rule: cutoff
  decoder:
    enabled: false
train:
  epochs: 4
tune:
  decision: [0.5, 0.5]  # the usual cut-off. Searching it, with [0.1, 0.6], gives a much stronger baseline
