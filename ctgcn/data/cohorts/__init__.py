"""Lists a cohort's scans, says whose they are, and prepares them."""
