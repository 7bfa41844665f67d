# The LRN of Liu et al. (2021), as their code has it. docs/paper.md has the results and each difference.
#
#   lrn run pipelines/paper.yaml --data ultrafine --out runs/paper
#
# The paper's 2,519 labels:  --set data.label_set=all_splits
# The paper's word vectors:  --set model.graph.glove=glove.840B.300d.txt
# The paper's lemmatiser:    --set attributes.lemmatizer=stanza
attributes:
  templates: ["{left} {mask} {right}"]
model:
  encoder: google-bert/bert-base-uncased
  prompt: "{left} [ {mention} ] {right}"  # with no mask, [CLS] is the summary
  readout: none
  rule: union
  decoder:
    hidden_size: 868
    label_embedding_size: 100
    dropout: 0.6
  graph:
    equations: paper
    neighbours: 1
    min_cosine: 0.9
    synthetic_attributes: 3
train:
  epochs: 5
  score_every: 5
  batch_size: 32
  encoder_rate: 5.0e-5
  reasoning_rate: 1.0e-3
  weight_decay: 0
tune:
  theta_c: [0.003, 0.5]
  theta_s: [0.01, 1]
