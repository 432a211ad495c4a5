"""Reading users' text and tables, and writing so that nothing is lost."""
