"""Generated chests, for trying the program and for tests."""
