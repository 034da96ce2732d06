"""Workers put together from other libraries. They import nothing of ours.

Each runs as `python -m benchmarks.live.peers.NAME JOB`, where JOB is a `job.Job` as JSON.
"""
