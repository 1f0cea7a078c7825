"""Conversions that options ask for: other opsets, other operators and float16."""
