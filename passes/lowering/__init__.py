"""Replacing the ops that the result may not hold."""
