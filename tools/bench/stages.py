"""Reads the time of a job's own work from its report."""

# The others run the model.
PASSES = ("import", "repair", "fuse", "plan", "lower", "write")


def passes_s(report):
    return sum(stage["seconds"] for stage in report["stages"] if stage["name"] in PASSES)


def job_s(report):
    return sum(stage["seconds"] for stage in report["stages"])
