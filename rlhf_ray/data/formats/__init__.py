"""The formats of demonstrations."""
