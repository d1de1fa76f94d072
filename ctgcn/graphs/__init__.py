"""Graphs as dense blocks: arrays in, arrays out."""
