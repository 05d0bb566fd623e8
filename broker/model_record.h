/* A model's record in the store: a MessagePack map of its name, the last version that it was given,
 * and its aliases. The versions themselves are in their jobs' records. */
#ifndef KILN_BROKER_MODEL_RECORD_H
#define KILN_BROKER_MODEL_RECORD_H

#include "broker/registry.h"

void kiln_model_record_pack(const kiln_registered_model *model, kiln_buffer *bytes);

/* Adds the model to the registry. False if it is damaged. */
bool kiln_model_record_restore(kiln_bytes bytes, uint64_t number, kiln_registry *registry);

#endif
