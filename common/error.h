/* Errors: programs read the status, people read the message. */
#ifndef KILN_COMMON_ERROR_H
#define KILN_COMMON_ERROR_H

/* The numbers travel on the wire and sit in stores: add at the end, never renumber. */
typedef enum {
    KILN_OK = 0,
    KILN_ERR_USAGE,       /* A wrong flag or option. */
    KILN_ERR_INPUT,       /* A bad model, sample or recipe. Retrying cannot help. */
    KILN_ERR_LIMIT,       /* The input is past a documented limit. */
    KILN_ERR_NOT_FOUND,   /* No such job or blob. */
    KILN_ERR_IO,          /* The operating system refused. */
    KILN_ERR_FULL,        /* Out of disk, quota or memory. */
    KILN_ERR_STORE,       /* The store is damaged or of another format. */
    KILN_ERR_PROTOCOL,    /* A peer broke the protocol. */
    KILN_ERR_UNAVAILABLE, /* No broker, worker or device. */
    KILN_ERR_DENIED,      /* The peer's key does not allow it. */
    KILN_ERR_CANCELLED,
    KILN_ERR_RUNTIME,  /* ONNX Runtime or the device failed. */
    KILN_ERR_INTERNAL, /* A fault of Kiln's. */
} kiln_status;

typedef struct {
    kiln_status status;
    char message[1024];
} kiln_error;

#define KILN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Fills `err` and returns `status`. The arguments may quote `err->message`. */
kiln_status kiln_fail(kiln_error *err, kiln_status status, const char *format, ...) KILN_PRINTF(3);

/* As kiln_fail, with ": " and errno's text appended. A full disk gives KILN_ERR_FULL. */
kiln_status kiln_fail_errno(kiln_error *err, kiln_status status, const char *format, ...)
    KILN_PRINTF(3);

/* Puts "context: " before the message that `err` holds, and returns its status. */
kiln_status kiln_fail_within(kiln_error *err, const char *format, ...) KILN_PRINTF(2);

/* Is it the caller's input that is wrong? Such failures exit with 2 and are never retried. */
static inline int kiln_status_blames_input(kiln_status status)
{
    return status == KILN_ERR_USAGE || status == KILN_ERR_INPUT || status == KILN_ERR_LIMIT ||
           status == KILN_ERR_NOT_FOUND;
}

/* Returns early on failure. Only for functions that hold nothing to release. */
#define KILN_TRY(call)                                                                             \
    do {                                                                                           \
        kiln_status kiln_tried = (call);                                                           \
        if (kiln_tried != KILN_OK)                                                                 \
            return kiln_tried;                                                                     \
    } while (0)

#endif
