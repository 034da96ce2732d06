"""Bytes and files in, columns of events out.

A format or a file yields `RawColumn`, the raw values at the mapped paths. One `Mapping` turns those
into an `EventBatch`, whatever their source.
"""
