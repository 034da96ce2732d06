"""`python -m worker` is the `fraud-worker` command."""

from worker.cli import main

main()
