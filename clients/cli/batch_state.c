#include "clients/cli/batch_state.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/command.h"
#include "clients/receipts.h"
#include "common/files.h"

#define FORMAT "batches-1"
#define TOKEN "token"
#define INTERRUPTED_NO_CACHE "unfinished-no-cache"

static char *path_of(const kiln_batch_state *state, const char *name)
{
    return kiln_format("%s/%s", state->folder, name);
}

/* A batch that cannot resume is still worth running. */
static void warn(const kiln_error *err)
{
    kiln_command_tell("this batch cannot be resumed: %s; set XDG_STATE_HOME to a folder of yours",
                      err->message);
}

static void write_text(const kiln_batch_state *state, const char *name, const char *text)
{
    kiln_error err;
    char *path = path_of(state, name);
    if (kiln_file_write(path, (kiln_bytes){(const uint8_t *)text, strlen(text)}, &err) != KILN_OK)
        warn(&err);
    free(path);
}

static bool read_token(kiln_batch_state *state)
{
    char *path = path_of(state, TOKEN), text[sizeof state->token.text];
    FILE *file = fopen(path, "re");
    bool is_read = file && fgets(text, sizeof text, file) && kiln_id_parse(text, &state->token);
    if (file)
        fclose(file);
    free(path);
    return is_read;
}

static kiln_status create_folder(kiln_batch_state *state, const char *output_folder,
                                 kiln_error *err)
{
    char *real = realpath(output_folder, NULL);
    if (!real)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot find %s", output_folder);
    kiln_digest digest = kiln_sha256_bytes(real, strlen(real));
    char *name = kiln_format(FORMAT "/%.32s", kiln_digest_to_hex(&digest).text);
    kiln_status status = kiln_state_folder_create(name, &state->folder, err);
    free(name);
    free(real);
    return status;
}

void kiln_batch_state_open(kiln_batch_state *state, const char *output_folder, bool skips_cache)
{
    kiln_error err;
    state->token = kiln_id_random();
    if (create_folder(state, output_folder, &err) != KILN_OK) {
        warn(&err);
        return;
    }
    char *mark = path_of(state, INTERRUPTED_NO_CACHE);
    if ((skips_cache && access(mark, F_OK) != 0) || !read_token(state))
        write_text(state, TOKEN, state->token.text);
    if (skips_cache)
        write_text(state, INTERRUPTED_NO_CACHE, "");
    else
        remove(mark);
    free(mark);
}

void kiln_batch_state_finish(const kiln_batch_state *state, bool has_succeeded)
{
    if (!state->folder)
        return;
    char *mark = path_of(state, INTERRUPTED_NO_CACHE);
    remove(mark);
    free(mark);
    if (has_succeeded)
        kiln_folder_remove(state->folder);
}

void kiln_batch_state_free(kiln_batch_state *state)
{
    free(state->folder);
    *state = (kiln_batch_state){0};
}

void kiln_batch_state_remember(const kiln_batch_state *state, const json_t *view)
{
    char *text = state->folder ? json_dumps(view, JSON_COMPACT) : NULL;
    if (text)
        write_text(state, kiln_field_text(view, "job"), text);
    free(text);
}

json_t *kiln_batch_state_recall(const kiln_batch_state *state, const kiln_id *job)
{
    if (!state->folder)
        return NULL;
    char *path = path_of(state, job->text);
    json_t *view = json_load_file(path, 0, NULL);
    free(path);
    return view;
}
