# The same on the 800,000 rows of Choi et al.'s augmented training set.
extends: ontonotes.yaml
data:
  train: ontonotes/augmented_train.json
