"""Inputs for the fuzzers to start from, and for the tests to replay.

Each function yields (name, bytes). What is named good-* must be accepted, and bad-* refused.
"""
