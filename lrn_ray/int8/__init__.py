"""BERT's linear layers in int8 on x86, at twice the rate of bf16.

Transformers have a few very large activations, which leave plain int8 no precision for the rest. So each block
of inputs is first turned by a Hadamard matrix, which spreads them out, and the weights are turned to match.
Scales are measured for each token, or fixed beforehand. Either way, no token affects another.
"""
