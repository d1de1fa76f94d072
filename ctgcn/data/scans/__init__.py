"""Reads one scan or image, in any format."""
