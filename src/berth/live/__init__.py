"""The live driver: watches in, writes out."""
