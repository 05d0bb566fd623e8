#include "protocol/keys.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "common/buffer.h"
#include "common/text.h"
#include "protocol/message.h"

/* A key is one line: its kind with the format's version, the key, and any comment. */
#define SECRET_KIND "kiln-secret-1"
#define PUBLIC_KIND "kiln-public-1"

const char *kiln_identity_label(const kiln_identity *identity)
{
    return *identity->name ? identity->name : *identity->key.text ? identity->key.text : "local";
}

void kiln_identity_describe(const kiln_identity *identity, const char *field, json_t *map)
{
    char name_field[32];
    snprintf(name_field, sizeof name_field, "%s_name", field);
    const char *key = identity->key.text, *name = identity->name;
    json_object_set_new(map, field, *key ? kiln_printable_string(key) : json_null());
    json_object_set_new(map, name_field, *name ? kiln_printable_string(name) : json_null());
}

static kiln_status write_key(const char *path, mode_t mode, const char *kind, const kiln_key *key,
                             kiln_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot create %s", path);
    kiln_status status = KILN_OK;
    if (dprintf(fd, "%s %s\n", kind, key->text) < 0 || fsync(fd) != 0) {
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
        unlink(path);
    }
    close(fd);
    return status;
}

kiln_status kiln_keys_generate(const char *name, kiln_error *err)
{
    kiln_key public_key, secret;
    if (zmq_curve_keypair(public_key.text, secret.text) != 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "this ZeroMQ was built without CURVE");

    char *secret_path = kiln_format("%s.key", name), *public_path = kiln_format("%s.pub", name);
    kiln_status status = write_key(secret_path, 0600, SECRET_KIND, &secret, err);
    if (status == KILN_OK &&
        (status = write_key(public_path, 0644, PUBLIC_KIND, &public_key, err)) != KILN_OK)
        unlink(secret_path);
    free(secret_path);
    free(public_path);
    return status;
}

/* Takes as many whole characters of a comment as fit. */
static void read_name(const char *comment, kiln_identity *holder)
{
    char *line = kiln_strdup(comment + strspn(comment, " \t#"));
    for (size_t end = strlen(line); end && strchr(" \t", line[end - 1]);)
        line[--end] = '\0';
    kiln_buffer name = {0};
    kiln_buffer_append_printable(&name, line);
    size_t length = KILN_MIN(name.size_bytes, sizeof holder->name - 1);
    while (length && (name.data[length] & 0xC0) == 0x80)
        length--;
    memcpy(holder->name, kiln_buffer_text(&name), length);
    kiln_buffer_free(&name);
    free(line);
}

static bool parse_line(const char *line, const char *kind, kiln_identity *holder)
{
    char word[16], *key = holder->key.text;
    uint8_t binary[32];
    int length = 0;
    /* A second key on the line, from joining a file that lacks its last line end, is no comment. */
    if (sscanf(line, "%15s %40s%n", word, key, &length) != 2 || strcmp(word, kind) != 0 ||
        strstr(line + length, kind) || strlen(key) != sizeof holder->key.text - 1 ||
        !zmq_z85_decode(binary, key))
        return false;
    read_name(line + length, holder);
    return true;
}

static kiln_status read_keys(const char *path, const char *kind, const char *suffix,
                             kiln_keys *keys, kiln_error *err)
{
    char *text;
    if (kiln_text_read(path, &text, err) != KILN_OK)
        return kiln_fail_within(err, "the key file");

    size_t count_before = keys->count, number = 0;
    bool valid = true;
    for (char *rest = text, *line; valid && (line = kiln_text_next_line(&rest)); number++) {
        kiln_identity holder = {0};
        /* Lists are made with cat, so any line may be the start of a file. */
        line = (char *)kiln_text_skip_mark((kiln_bytes){(uint8_t *)line, strlen(line)}).data;
        line += strspn(line, " \t");
        if (*line && *line != '#' && (valid = parse_line(line, kind, &holder)))
            KILN_PUSH(*keys, holder);
    }
    free(text);
    if (valid && keys->count > count_before)
        return KILN_OK;
    if (valid)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s is not a %s file from 'kiln keygen': it has no key", path, suffix);
    return kiln_fail(err, KILN_ERR_INPUT,
                     "%s is not a %s file from 'kiln keygen': line %zu is not one such key", path,
                     suffix, number);
}

kiln_status kiln_keys_read_secret(const char *path, kiln_key *secret, kiln_key *public_key,
                                  kiln_error *err)
{
    kiln_keys keys = {0};
    kiln_status status = read_keys(path, SECRET_KIND, ".key", &keys, err);
    if (status == KILN_OK && keys.count) {
        *secret = keys.items[0].key;
        if (zmq_curve_public(public_key->text, secret->text) != 0)
            status = kiln_fail(err, KILN_ERR_UNAVAILABLE, "this ZeroMQ was built without CURVE");
    }
    free(keys.items);
    return status;
}

kiln_status kiln_keys_read_public(const char *path, kiln_keys *keys, kiln_error *err)
{
    return read_keys(path, PUBLIC_KIND, ".pub", keys, err);
}
