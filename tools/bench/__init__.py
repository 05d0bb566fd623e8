import os

# OpenVINO and NNCF report their use over the network unless told not to before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["NNCF_CI"] = "1"
