"""The commands that work on a live deployment, apart from the worker itself."""
