"""Scans and cohorts, from files or generated."""
