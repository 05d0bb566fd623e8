#include "kernels/cuda/runtime/tuning.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <jansson.h>

#include "common/files.h"
#include "common/map.h"

enum { FORMAT_VERSION = 1, ALGORITHM_BYTES = sizeof(cublasLtMatmulAlgo_t) };

static const char digits[] = "0123456789abcdef";

typedef struct {
    char *key;
    kiln_choice choice;
} entry;

struct kiln_tuning {
    int repeats;
    kiln_map by_key;
    KILN_VECTOR(entry *) entries;
    size_t written_count;
};

kiln_tuning *kiln_tuning_create(int repeats)
{
    kiln_tuning *tuning = kiln_alloc(1, sizeof *tuning);
    tuning->repeats = repeats;
    return tuning;
}

void kiln_tuning_destroy(kiln_tuning *tuning)
{
    if (!tuning)
        return;
    KILN_EACH (item, tuning->entries) {
        free((*item)->key);
        free(*item);
    }
    free(tuning->entries.items);
    kiln_map_free(&tuning->by_key);
    free(tuning);
}

int kiln_tuning_repeats(const kiln_tuning *tuning)
{
    return tuning->repeats;
}

kiln_choice *kiln_tuning_choice(kiln_tuning *tuning, const char *key)
{
    entry *found = kiln_map_get(&tuning->by_key, key);
    if (!found) {
        found = kiln_alloc(1, sizeof *found);
        found->key = kiln_strdup(key);
        kiln_map_put(&tuning->by_key, found->key, found);
        KILN_PUSH(tuning->entries, found);
    }
    return &found->choice;
}

static bool decode(const char *text, cublasLtMatmulAlgo_t *algorithm)
{
    if (!text || strspn(text, digits) != 2 * ALGORITHM_BYTES || text[2 * ALGORITHM_BYTES])
        return false;
    uint8_t *bytes = (uint8_t *)algorithm;
    for (size_t i = 0; i < ALGORITHM_BYTES; i++)
        bytes[i] = (uint8_t)((strchr(digits, text[2 * i]) - digits) << 4 |
                             (strchr(digits, text[2 * i + 1]) - digits));
    return true;
}

static json_t *encode(const cublasLtMatmulAlgo_t *algorithm)
{
    const uint8_t *bytes = (const uint8_t *)algorithm;
    char text[2 * ALGORITHM_BYTES];
    for (size_t i = 0; i < ALGORITHM_BYTES; i++) {
        text[2 * i] = digits[bytes[i] >> 4];
        text[2 * i + 1] = digits[bytes[i] & 15];
    }
    return json_stringn(text, sizeof text);
}

static kiln_status load(const char *path, json_t **root, kiln_error *err)
{
    json_error_t problem;
    *root = json_load_file(path, 0, &problem);
    if (!*root)
        return kiln_fail(err, KILN_ERR_INPUT, "cannot read the tuning file %s: %s", path,
                         problem.text);
    if (json_integer_value(json_object_get(*root, "version")) == FORMAT_VERSION &&
        json_is_object(json_object_get(*root, "choices")))
        return KILN_OK;
    json_decref(*root);
    return kiln_fail(err, KILN_ERR_INPUT, "%s is not a tuning file of version %d", path,
                     FORMAT_VERSION);
}

kiln_status kiln_tuning_read(kiln_tuning *tuning, const char *path, kiln_error *err)
{
    json_t *root, *value;
    const char *key;
    KILN_TRY(load(path, &root, err));
    json_object_foreach (json_object_get(root, "choices"), key, value) {
        kiln_choice choice = {.state = KILN_CHOICE_SUGGESTED};
        if (decode(json_string_value(value), &choice.algorithm))
            *kiln_tuning_choice(tuning, key) = choice;
    }
    json_decref(root);
    return KILN_OK;
}

static bool is_worth_keeping(const entry *item)
{
    return item->choice.state == KILN_CHOICE_TIMED || item->choice.state == KILN_CHOICE_CONFIRMED;
}

kiln_status kiln_tuning_write(kiln_tuning *tuning, const char *path, kiln_error *err)
{
    size_t count = 0;
    KILN_EACH (item, tuning->entries)
        count += is_worth_keeping(*item);
    if (count == tuning->written_count)
        return KILN_OK;

    json_t *root;
    if (access(path, F_OK) == 0)
        KILN_TRY(load(path, &root, err));
    else
        root = json_pack("{si s{}}", "version", FORMAT_VERSION, "choices");
    KILN_EACH (item, tuning->entries)
        if (is_worth_keeping(*item))
            json_object_set_new(json_object_get(root, "choices"), (*item)->key,
                                encode(&(*item)->choice.algorithm));
    char *text = json_dumps(root, JSON_INDENT(1) | JSON_SORT_KEYS);
    json_decref(root);
    if (!text)
        return kiln_fail(err, KILN_ERR_FULL, "out of memory while writing %s", path);
    kiln_status status = kiln_file_write(path, (kiln_bytes){(uint8_t *)text, strlen(text)}, err);
    free(text);
    if (status == KILN_OK)
        tuning->written_count = count;
    return status;
}
