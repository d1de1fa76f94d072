"""One module per experiment, and the stages that they share."""
