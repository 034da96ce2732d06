"""Bytes and files in, columns of events out.

A format or a file yields `Cells`, the raw values at the mapped paths. One `Mapping` turns those
into an `EventBatch`, whatever their source.
"""
