"""Reading the IR's text. docs/text.md describes the syntax."""
