"""Teach a Gymnasium agent with demonstrations and people's rankings, on Ray."""

import lazy_loader

# The names in __init__.pyi, loaded on first use: Ray and torch take seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
