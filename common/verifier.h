/* The version of the rules behind a verdict. Raise it when `verified` comes to mean more. */
#ifndef KILN_COMMON_VERIFIER_H
#define KILN_COMMON_VERIFIER_H

/* 1 went by a point estimate on the held-out samples; its reports and workers state no version.
 * 2 goes by an upper confidence limit, and by probes. */
enum { KILN_VERIFIER_VERSION = 2 };

#endif
