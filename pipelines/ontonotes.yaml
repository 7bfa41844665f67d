# The paper's LRN on OntoNotes without augmentation. --data is the release folder of Choi et al.'s ultrafine_acl18.tar.gz.
#
#   lrn run pipelines/ontonotes.yaml --data release --out runs/ontonotes
extends: paper.yaml
data:
  train: ontonotes/g_train.json
  dev: ontonotes/g_dev.json
  test: ontonotes/g_test.json
  types: ontology/onto_ontology.txt
  skip_invalid: true  # the training files are machine-labelled; any bad rows are counted and set aside
model:
  decoder:
    max_steps: 10
train:
  epochs: 2
  score_every: 1
