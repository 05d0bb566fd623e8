"""The CUDA provider on the emulated GPU, inside a real ONNX Runtime."""

import ctypes
import gc
import json

import onnx
import onnxruntime as ort
import pytest
from support import kiln

LIBRARY = kiln.BUILD / "tests" / "libkiln_cuda_emulated.so"


class State(ctypes.Structure):
    """emulated_gpu, of emulator/emulator.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("architecture", "memory_bytes", "launch_error"),
            *(
                "has_no_algorithms",
                "has_wrong_gemms",
                "has_clock",
                "extra_cards",
                "allocated_bytes",
                "allocations",
            ),
            *(
                "launches",
                "gemms",
                "wide_gemms",
                "waits",
                "last_algorithm",
                "clock_us",
                "started_cards",
            ),
        )
    ]


class EmulatedGpu:
    path = LIBRARY

    def __init__(self):
        self.register()
        self.library = ctypes.CDLL(str(LIBRARY))
        self.library.kiln_provider_last_run.restype = ctypes.c_char_p
        self.library.kiln_provider_calls.restype = ctypes.c_uint64
        self.state = State.in_dll(self.library, "kiln_emulated")
        self.state.has_clock = 1

    def register(self):
        ort.register_execution_provider_library("KilnEmulated", str(LIBRARY))
        self.devices = [device for device in ort.get_ep_devices() if "KilnCuda" in device.ep_name]

    def become(self, architecture):
        """The provider asks what the card is when it starts it, so no session may be open."""
        if self.state.architecture != architecture:
            gc.collect()
            ort.unregister_execution_provider_library("KilnEmulated")
            self.state.architecture = architecture
            self.register()
        return self

    def session(self, model, **provider_options):
        options = kiln.session_options()
        options.log_severity_level = 4
        options.add_provider_for_devices(self.devices, provider_options)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        return ort.InferenceSession(source, options, enable_fallback=False)

    def run_on_device(self, model, feed):
        """Returns the outputs of a warm run, which must neither leave the device nor wait between nodes."""
        session = self.session(model)
        for _ in range(2):
            session.run(None, feed)
        waits, allocations = self.state.waits, self.state.allocations
        outputs = session.run(None, feed)
        assert self.last_run()["host_ops"] == {}
        assert self.last_run()["copies"]["to_host"] == 0
        assert self.state.waits - waits == len(outputs) + 1
        assert self.state.allocations == allocations
        return outputs

    def last_run(self):
        return json.loads(self.library.kiln_provider_last_run())

    def fused_calls(self):
        return self.library.kiln_provider_calls(None)


@pytest.fixture(scope="session")
def gpu():
    return EmulatedGpu()


@pytest.fixture
def gpu_as(gpu):
    yield gpu.become
    gpu.become(0)
