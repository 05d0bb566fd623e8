kiln_folder(calibration USES passes verify)
