"""Searching any settings, with a training in each trial. The parts that need no Ray."""
