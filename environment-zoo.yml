# What exporting the zoo's models and running the benchmark's peers need. The tests do without it.
name: kiln-zoo
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch=2.9.1=cpu_*
  - pip:
      # Exporters, and the photographs and drawing that the samples are made with
      - transformers==4.57.1
      - onnx==1.21.0
      - onnx-ir==1.2.0
      - onnxscript==0.7.2
      - scikit-image==0.26.0
      - piper-tts==1.3.0
      - httpx
      # Packages that ship a pretrained model
      - magika==1.0.1
      - rapidocr==3.4.2
      - silero-vad==6.3
      # The benchmark's peers
      - onnxruntime==1.32.0
      - onnxruntime-genai==0.11.4
      - optimum-onnx==0.1.0
      - diskcache # These two are for llama.cpp, which scripts/llama_cpp.sh builds.
      - sentencepiece
      - openvino==2026.5.1
      - nncf==3.4.0
      - ai-edge-litert==2.4.1
