/* Puts what this folder knows of a machine, samples and a model into a report. */
#ifndef KILN_VERIFY_DESCRIBE_H
#define KILN_VERIFY_DESCRIBE_H

#include "report/report.h"
#include "verify/files.h"
#include "verify/samples.h"

void kiln_describe_machine(const kiln_machine *machine, kiln_report *report);

/* Before any pass has changed the model. */
void kiln_describe_source(const kiln_model_file *source, kiln_report *report);
void kiln_describe_samples(const kiln_samples *samples, int seed, kiln_report *report);

/* Counts the converted model's fused ops by family, and lists its notes as what was declined. */
void kiln_describe_model(const kiln_model *model, kiln_report *report);

#endif
