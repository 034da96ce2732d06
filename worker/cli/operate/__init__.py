"""The commands that manage a live deployment."""
