"""The pages that people use: ranking, the owner's view and recording."""
