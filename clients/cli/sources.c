#include "clients/cli/sources.h"

#include "common/memory.h"

kiln_status kiln_source_resolve(const char *source, kiln_scratch *scratch, char **path,
                                kiln_error *err)
{
    (void)scratch, (void)err;
    *path = kiln_strdup(source);
    return KILN_OK;
}
