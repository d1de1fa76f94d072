"""Finds the scans in folders and exports, before any of them is read."""
