"""Networks as pure functions of weights and arrays."""

# How much of its running statistics batch normalisation keeps in each step, as in PyTorch.
BATCH_MEMORY = 0.9
