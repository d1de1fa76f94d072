"""A file for each paper, from a `Config` to its methods. All defaults of the command are here."""
