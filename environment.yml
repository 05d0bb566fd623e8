# Everything that building and testing Kiln needs, besides a C and a C++ compiler.
name: kiln
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build tools
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29
  # Libraries
  - cmocka=2.0.1
  - jansson=2.15
  - libmicrohttpd=1.0
  - libopenblas=0.3
  - libzip=1.12
  - lmdb=0.9.35
  - msgpack-c=6.1.0
  - onnx=1.21.0
  - onnxruntime-cpp=1.24.2=*_cpu
  - openssl=3.6
  - protobuf-c=1.5.2
  - zeromq=4.3.5
  # Python serves the tests, the demo, the Python client and the front end. Workers run without it.
  - python=3.12
  - huggingface_hub
  - jinja2
  - ml_dtypes
  - msgpack-python
  - numpy
  - onnxruntime=1.24.2=*_cpu
  - pillow
  - pip
  - pytest
  - pyzmq
  - tokenizers
  - transformers=5.17
  - wheel
