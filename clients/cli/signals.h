/* Turns Ctrl-C, kill and a closed pipe into latches, so that commands can tidy up before they end.
 */
#ifndef KILN_CLIENTS_CLI_SIGNALS_H
#define KILN_CLIENTS_CLI_SIGNALS_H

#include "protocol/latch.h"

typedef struct {
    kiln_latch drain; /* Raised by any of the signals. */
    kiln_latch stop;
} kiln_signals;

/* A first SIGTERM raises `stop` only after `drain_s`, or never if that is negative. Every other
 * signal raises it at once, and a later Ctrl-C or SIGTERM ends the process. */
kiln_signals kiln_signals_catch(int drain_s);

/* Was Ctrl-C the first signal, and has none come since? */
bool kiln_signals_were_one_interrupt(void);

/* Lowers the latches, so that the command can go on until the next signal. The one that was caught
 * is still passed on. */
void kiln_signals_resume(void);

/* If a signal was caught, ends the process by it, so that a shell sees the interruption. */
void kiln_signals_pass_on(void);

#endif
