/* kiln generate: streams what a converted language model writes. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/shield.h"
#include "clients/cli/sources.h"
#include "common/clock.h"
#include "passes/decoder/decoder.h"
#include "verify/files.h"
#include "verify/generation/loop.h"

enum { DEFAULT_TOKENS = 256, MOST_THREADS = 1024 };

static const kiln_flag flags[] = {
    {"max-tokens", "N", "Stop after this many tokens (default: 256)", 0},
    {"threads", "N", "Threads to run on (default: one for each core)", 0},
    {"trust-remote-code", NULL, "Let the folder's tokenizer run code of its own", 0},
    {0},
};

typedef struct {
    kiln_arena *arena;
    json_t *prepared;
    kiln_generation generation;
    kiln_tokens prompt;
    kiln_machine machine;
    kiln_model_file file;
    kiln_decoding decoding;
} writer;

static kiln_status read_prompt(writer *w, const kiln_arguments *arguments, const char *scratch,
                               kiln_error *err)
{
    int most = DEFAULT_TOKENS;
    KILN_TRY(kiln_argument_int(arguments, "max-tokens", 1, KILN_MAX_NEW_TOKENS, &most, err));
    KILN_TRY(kiln_argument_int(arguments, "threads", 1, MOST_THREADS, &w->machine.threads, err));
    const char *folder = arguments->operands.items[0];
    if (kiln_hub_names(folder) || !kiln_checkpoint_names(folder) ||
        access(kiln_arena_format(w->arena, "%s/" KILN_OUTCOME_MODEL, folder), R_OK) != 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s has no config.json and " KILN_OUTCOME_MODEL "; give the folder that "
                         "`kiln convert` made of a language model",
                         folder);
    KILN_TRY(kiln_front_end_tokenize(arguments, folder, arguments->operands.items[1], scratch,
                                     &w->prepared, err));
    KILN_TRY(kiln_generation_read(kiln_field_text(w->prepared, "generation"), &w->generation, err));

    size_t index;
    json_t *token;
    json_array_foreach (json_object_get(w->prepared, "tokens"), index, token)
        KILN_ARENA_PUSH(w->arena, w->prompt, json_integer_value(token));
    size_t room = (size_t)json_integer_value(json_object_get(w->prepared, "room"));
    w->generation.max_tokens = room ? KILN_MIN(room, (size_t)most) : (size_t)most;
    return KILN_OK;
}

static kiln_status open_model(writer *w, const char *scratch, kiln_error *err)
{
    const char *path = kiln_field_text(w->prepared, "model");
    KILN_TRY(kiln_model_file_open(path, scratch, &w->file, err));
    KILN_TRY(kiln_decoder_ports_read(w->file.model, false, w->arena, &w->decoding.ports, err));
    w->decoding.batch = 1;
    w->decoding.shares_cache = kiln_model_shares_cache(w->file.model);
    kiln_model_file_close(&w->file);
    return kiln_session_open(path, KILN_EXECUTOR_PROVIDER, &w->machine, &w->decoding.session, err);
}

/* A model must not steer the terminal. Its text goes to a pipe or a file as it is. */
static bool print_token(const kiln_generation *generation, int64_t token)
{
    kiln_buffer text = {0};
    kiln_generation_spell(generation, &token, 1, &text);
    bool is_shown = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < text.size_bytes; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        putchar(is_shown && (byte < ' ' || byte == 0x7F) && byte != '\n' && byte != '\t' ? '?'
                                                                                         : byte);
    }
    kiln_buffer_free(&text);
    return fflush(stdout) == 0;
}

static kiln_status write_text(writer *w, kiln_error *err)
{
    kiln_loop loop = kiln_loop_start(&w->generation, w->decoding, &w->prompt);
    uint64_t start_ns = kiln_monotonic_ns(), first_ns = start_ns;
    kiln_status status = KILN_OK;
    while (!loop.is_over && (status = kiln_loop_step(&loop, NULL, err)) == KILN_OK) {
        int64_t token = loop.rows->tokens.items[loop.rows->tokens.count - 1];
        if (loop.step_count == 1)
            first_ns = kiln_monotonic_ns();
        if (!kiln_generation_is_end(&w->generation, token) && !print_token(&w->generation, token))
            break;
    }
    double prompt_s = (double)(first_ns - start_ns) * 1e-9;
    double rest_s = (double)(kiln_monotonic_ns() - first_ns) * 1e-9;
    putchar('\n');
    if (fflush(stdout) == 0 && status == KILN_OK) {
        fprintf(stderr, "%zu tokens of prompt at %.0f a second", w->prompt.count,
                (double)w->prompt.count / prompt_s);
        if (loop.step_count > 1)
            fprintf(stderr, ", then %zu tokens at %.1f a second", loop.step_count,
                    (double)(loop.step_count - 1) / rest_s);
        fprintf(stderr, "\n");
    }
    kiln_loop_free(&loop);
    return status;
}

static int work(kiln_shield *shield, const kiln_arguments *arguments)
{
    writer w = {.arena = kiln_arena_create()};
    kiln_error err = {0};
    bool failed = read_prompt(&w, arguments, shield->scratch, &err) ||
                  open_model(&w, shield->scratch, &err) || write_text(&w, &err);
    kiln_session_destroy(w.decoding.session);
    kiln_model_file_close(&w.file);
    kiln_generation_free(&w.generation);
    json_decref(w.prepared);
    kiln_arena_destroy(w.arena);
    return failed ? kiln_command_fail(&err) : KILN_EXIT_OK;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_shield_run(work, arguments);
}

const kiln_command kiln_generate_command = {
    .name = "generate",
    .operands = "DIR PROMPT",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Print what a converted language model writes, and its speed",
    .examples = "kiln generate smol/ \"Why is the sky blue?\"\n",
    .flags = {flags, kiln_shield_flags},
    .run = run,
};
