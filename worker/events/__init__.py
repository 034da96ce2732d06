"""Decodes Kafka records and files into batches of events.

A format or a file reader yields a `RawColumn` for each mapped path. One `Mapper` validates those
and makes an `EventBatch` of them, whatever their source.
"""
