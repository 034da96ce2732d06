"""Compiled code: how it is made, and the structures that kernels share."""
