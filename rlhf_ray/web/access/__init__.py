"""Where a page is, and who may open it."""
