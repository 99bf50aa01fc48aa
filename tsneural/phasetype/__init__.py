"""Phase-type distributions."""
