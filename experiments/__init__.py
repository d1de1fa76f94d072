"""Flagfiles and the benchmark. They are not part of the installed package."""
