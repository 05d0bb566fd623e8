/* Inputs that hold several messages or records, and a real broker to say them to.
 *
 * A blank line ends an entry, and a tab at the start of a line begins its second part. A part that
 * is JSON stands for its MessagePack; any other is taken as it is. */
#ifndef KILN_TESTS_FUZZ_SCRIPT_H
#define KILN_TESTS_FUZZ_SCRIPT_H

#include "fuzz/target.h"

/* Replaces `bytes` with what one part stands for. */
void script_encode(kiln_bytes part, kiln_buffer *bytes);

/* Replaces `parts` with those of the next entry, and moves `rest` past it. False at the end. */
bool script_next(kiln_bytes *rest, kiln_buffer parts[2]);

/* Starts a broker on `store`, sends it each entry as a request and its payload, and stops it. It
 * must answer well and stay up. Returns the failure to start, or else the first refusal. */
kiln_status script_tell_broker(kiln_bytes script, const char *store);

/* How many faults `kiln store check` finds. `test_error` lists them. */
size_t script_audit(const char *folder);

#endif
