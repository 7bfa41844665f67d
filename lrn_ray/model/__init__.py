"""The Label Reasoning Network and its parts."""
