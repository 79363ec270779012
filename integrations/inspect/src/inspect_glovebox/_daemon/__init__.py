"""Calls to a Glovebox daemon. Nothing here knows of Inspect or of Compose."""
