"""What a running worker reports: its status, metrics, probes and stalls."""
