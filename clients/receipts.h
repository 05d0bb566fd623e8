/* Remembers which model each file that Kiln wrote came from. A receipt is named after the file's
 * hash, so it follows the file when that moves, and lapses when it is edited. */
#ifndef KILN_CLIENTS_RECEIPTS_H
#define KILN_CLIENTS_RECEIPTS_H

#include "clients/outputs.h"

/* Creates $XDG_STATE_HOME/kiln/NAME, by default under ~/.local/state, for this user alone. Free the
 * path. */
kiln_status kiln_state_folder_create(const char *name, char **path, kiln_error *err);

/* Does what it can: without the receipt, a later command refuses to replace the file. */
void kiln_receipt_write(const char *hash, const kiln_origin *origin, const char *job);

typedef enum { KILN_RECEIPT_NONE, KILN_RECEIPT_SAME_MODEL, KILN_RECEIPT_OTHER_MODEL } kiln_receipt;

kiln_receipt kiln_receipt_look_up(const char *hash, const kiln_origin *origin);

#endif
