"""Inserting one model into another, and making a function of some ops. Both need the passes."""
