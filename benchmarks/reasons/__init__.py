"""Whether alerts' reasons are true of the raw rows. docs/benchmarks.md gives the method."""
