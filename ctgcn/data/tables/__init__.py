"""Reads manifests, label sheets and tables of features."""
