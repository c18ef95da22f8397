"""Ordinary wishes, each to be taught from rankings by a simulated teacher."""
