"""Maps and tables that show what a fitted method responds to."""
