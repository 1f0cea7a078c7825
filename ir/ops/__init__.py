"""What each operator means: its traits, its arguments and its axes."""
