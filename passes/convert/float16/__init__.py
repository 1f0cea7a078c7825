"""Computing in float16 wherever that is safe. `stage.py` has the steps."""
