"""ctgcn against its peers: `python -m experiments.benchmark`. docs/speed.md has the rules."""
