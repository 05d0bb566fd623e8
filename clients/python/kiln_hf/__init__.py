"""Kiln's front end: from a model's name and raw samples to an ONNX file and tensors.

It runs on the client, and leaves exporting, tokenising and decoding to the ecosystem's libraries. Each is
imported only when it is needed. docs/internals/front-end.md has the plan.
"""
