"""What each runtime requires of a model, as JSON files."""
