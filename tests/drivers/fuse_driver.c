/* Repairs and fuses many models in one process, as --precision fp32 does, for support/fusion.py.
 *
 * Each line of input holds a model's path, a tab and the path to write. The answer is a line for
 * each note, and then "ok" or "error: …". */
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "passes/fuse/fuse.h"
#include "passes/onnx.h"
#include "passes/repair/repair.h"
#include "passes/rows/rows.h"
#include "verify/session.h"

static void print_line(const char *label, const char *text)
{
    kiln_buffer line = {0};
    kiln_buffer_append_printable(&line, text);
    printf("%s%s\n", label, kiln_buffer_text(&line));
    kiln_buffer_free(&line);
}

static kiln_status rewrite(kiln_model *model, const char *path, kiln_error *err)
{
    KILN_TRY(kiln_repair(model, kiln_evaluate_constants, err));
    KILN_TRY(kiln_fuse(model, err));
    KILN_EACH (note, model->notes)
        print_line("note: ", note->reason);
    char *weights_name = NULL;
    kiln_model *result = kiln_model_clone(model);
    kiln_status status = kiln_skip_rows(result, model, err);
    if (status == KILN_OK)
        status = kiln_model_write(result, path, &weights_name, err);
    kiln_model_destroy(result);
    free(weights_name);
    return status;
}

static kiln_status convert(const char *from, const char *to, kiln_error *err)
{
    char *scratch;
    KILN_TRY(kiln_folder_create_temporary(NULL, &scratch, err));
    kiln_model *model = NULL;
    kiln_status status = kiln_model_read(from, scratch, &model, err);
    if (status == KILN_OK)
        status = rewrite(model, to, err);
    kiln_model_destroy(model);
    kiln_folder_remove(scratch);
    free(scratch);
    return status;
}

int main(void)
{
    char from[4096], to[4096];
    while (scanf(" %4095[^\t]\t%4095[^\n]", from, to) == 2) {
        kiln_error err;
        if (convert(from, to, &err) == KILN_OK)
            print_line("ok", "");
        else
            print_line("error: ", err.message);
        fflush(stdout);
    }
    return 0;
}
