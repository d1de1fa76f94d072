"""Runs a study, from a cohort and its methods to a workdir. All file I/O of a run is here."""
