/* A conversation with a new broker. Whatever is said, its store must be sound afterwards. */
#include "common/files.h"
#include "fuzz/script.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_json;

kiln_status fuzz_try(kiln_bytes input)
{
    static const char *store;
    if (!store)
        store = test_path("store");
    kiln_folder_remove(store);
    kiln_status status = script_tell_broker(input, store);
    if (script_audit(store))
        fail_msg("the store is damaged: %s", test_error.message);
    return status;
}
