"""The encodings of a record's value: bytes in, parsed records out."""
