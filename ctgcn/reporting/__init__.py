"""Figures, tables and the report, made from a workdir's saved tables alone."""
