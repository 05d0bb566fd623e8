#include "protocol/keys.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "common/buffer.h"
#include "common/files.h"

/* A key is one line: its kind with the format's version, the key, and any comment. */
#define SECRET_KIND "kiln-secret-1"
#define PUBLIC_KIND "kiln-public-1"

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

static bool parse_line(const char *line, const char *kind, kiln_key *key)
{
    char word[16];
    uint8_t binary[32];
    return sscanf(line, "%15s %40s", word, key->text) == 2 && strcmp(word, kind) == 0 &&
           strlen(key->text) == sizeof key->text - 1 && zmq_z85_decode(binary, key->text);
}

static kiln_status read_keys(const char *path, const char *kind, const char *suffix,
                             kiln_keys *keys, kiln_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open the key file %s", path);

    size_t count_before = keys->count;
    bool valid = true;
    for (char line[512]; valid && fgets(line, sizeof line, file);) {
        kiln_key key;
        if (line[0] == '#' || !line[strspn(line, " \t\r\n")])
            continue;
        if ((valid = parse_line(line, kind, &key)))
            KILN_PUSH(*keys, key);
    }
    fclose(file);
    if (!valid || keys->count == count_before)
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not a %s file from 'kiln keygen'", path,
                         suffix);
    return KILN_OK;
}

kiln_status kiln_keys_read_secret(const char *path, kiln_key *secret, kiln_key *public_key,
                                  kiln_error *err)
{
    kiln_keys keys = {0};
    kiln_status status = read_keys(path, SECRET_KIND, ".key", &keys, err);
    if (status == KILN_OK && keys.count) {
        *secret = keys.items[0];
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
