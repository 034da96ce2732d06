"""Reads plain JSON records straight into columns, in one kernel that doesn't hold the GIL.

The kernel only ever accepts. A record that is invalid or unusual is left to `formats/json.py`,
which alone decides what is rejected, and why.
"""
