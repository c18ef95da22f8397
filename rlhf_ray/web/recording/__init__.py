"""The view on which a person plays."""
