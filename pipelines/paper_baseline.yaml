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
  decision: [0.1, 0.6]
