"""The metrics of a finished replay, and the baselines that it is compared with."""
