"""What the modules of all operators share."""
