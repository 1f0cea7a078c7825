"""The built-in rules, in one file or folder for each pass."""
