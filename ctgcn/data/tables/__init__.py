"""Reads tables as people save them, and the manifests among them."""
