"""What a workdir holds, and how it is kept whole."""
