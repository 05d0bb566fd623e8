"""Submits conversions to a Kiln broker, and runs what they make.

with kiln_client.Client("tcp://127.0.0.1:7410") as client:
    job = client.submit("model.onnx", {"x": samples}, precision="int8")
    job.wait()
    session = job.session("model.int8.onnx")
"""

from .client import Client, Job
from .compare import compare
from .connection import Connection, KilnError, Status
from .pretrained import load
from .provider import open_session, session_options

__all__ = [
    "Client",
    "Connection",
    "Job",
    "KilnError",
    "Status",
    "compare",
    "load",
    "open_session",
    "session_options",
]
