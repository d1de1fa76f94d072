"""Makes a cohort of features, or of regions, from one table or two."""
