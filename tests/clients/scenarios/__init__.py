"""Stories that several clients play in the same way."""
