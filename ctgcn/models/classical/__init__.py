"""Models that NumPy fits: a ridge classifier, feature selection, and a swarm-tuned SVM."""
