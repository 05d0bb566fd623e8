"""usage: python -m fuzz.seeds FOLDER"""

import shutil
import sys
from pathlib import Path

from fuzz.seeds import conversions, models, samples, service

folder = Path(sys.argv[1])
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir(parents=True)
(folder / "recipe-model.onnx").write_bytes(models.small_network().SerializeToString())
(folder / "records-visit.txt").write_bytes(service.visit())
converted, recipes = conversions.convert(folder / "recipe-model.onnx")

for target, seeds in {
    "manifest": conversions.manifests(),
    "message": service.messages(),
    "model": [*models.models(), *converted],
    "recipe": recipes,
    "records": service.stores(),
    "samples": samples.samples(),
    "wire": service.conversations(),
}.items():
    (folder / target).mkdir()
    for name, content in seeds:
        (folder / target / name).write_bytes(content)
