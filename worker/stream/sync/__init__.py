"""What a worker follows or shares through Redis, beside scoring."""
