"""Networks as pure functions of weights and arrays."""
