"""What workers keep in Redis and in model files, and its stored form."""
