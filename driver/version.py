"""The version, in a module that the rest of the package can import without a circle."""

__version__ = "0.1.0"
