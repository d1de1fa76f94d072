"""Graphs over patients or lung regions, and their Laplacians: arrays in, arrays out."""
