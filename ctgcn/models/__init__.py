"""Networks and their layers, as pure functions of weights and arrays."""
