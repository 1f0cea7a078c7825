"""The observers of a run, and other views of a module."""
