"""Rewards made from rankings: learned ones, and the bonus."""
