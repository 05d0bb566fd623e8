# The wheel's `hf` extra, for the tests that export checkpoints. PyPI's PyTorch would bring CUDA with it.
name: kiln-hf
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch=2.9.1=cpu_*
  - torchvision=*=cpu_*
  - pip:
      - msgpack
      - onnx==1.21.0
      - onnxruntime==1.24.2
      - optimum-onnx==0.1.0
      - pytest
      - pyzmq
      - sentence-transformers==5.7.0
      - sentencepiece
      - soundfile
      - soxr
      - timm==1.0.32
      - transformers==4.57.6
