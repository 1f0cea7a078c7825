"""Rules that merge several ops into fewer, by family."""
