"""One training loop, mapped over folds and devices, and the networks' losses under it."""
