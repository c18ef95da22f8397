"""The view on which labellers rank clips."""
