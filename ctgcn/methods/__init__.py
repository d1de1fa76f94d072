"""The methods that a study can cross-validate: frozen values that touch no file or console."""
