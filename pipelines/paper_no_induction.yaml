# The paper's "LRN w/o IR": paper.yaml without attributes or the graph.
extends: paper.yaml
attributes:
  templates: []
  entity: false
model:
  graph:
    enabled: false
