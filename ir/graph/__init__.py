"""Values, ops, regions and modules: how they are built, edited, copied, verified and printed."""
