/* Sizes that are not known until the model runs, as products of a number and some symbols. */
#ifndef KILN_PASSES_SHAPES_TERMS_H
#define KILN_PASSES_SHAPES_TERMS_H

#include <stdbool.h>

#include "common/arena.h"
#include "common/map.h"

enum { KILN_TERM_MAX_SYMBOLS = 4 };

/* factor · symbols. A symbol is never negative, and neither is the factor of one. A zeroed term is
 * an integer of which nothing is known. */
typedef struct {
    bool known;
    int64_t factor;
    uint32_t symbols[KILN_TERM_MAX_SYMBOLS]; /* Largest first, then zeros. */
} kiln_term;

typedef struct {
    kiln_term spans[2]; /* It is the broadcast of these. */
    kiln_term bound;    /* It is at most this. */
    int64_t likely;     /* What its exporter meant it to be, or zero. */
} kiln_symbol;

/* Starts zeroed but for the arena. Free `by_name`. */
typedef struct {
    kiln_arena *arena;
    KILN_VECTOR(kiln_symbol) list;
    kiln_map by_name;
} kiln_symbols;

kiln_term kiln_term_number(int64_t number);
bool kiln_term_is_number(kiln_term term);
bool kiln_term_is(kiln_term term, int64_t number);

/* Is it sure not to be negative? */
bool kiln_term_is_size(kiln_term term);

/* Are they sure to be equal? */
bool kiln_term_equal(kiln_term a, kiln_term b);

kiln_term kiln_term_multiply(kiln_term a, kiln_term b);

/* Unknown unless `b` goes into `a` exactly. */
kiln_term kiln_term_divide(kiln_term a, kiln_term b);

/* For a `b` that is known to go into `a`. Where their symbols differ but pair up, as when a Reshape
 * takes its batch and length from another input, it is a symbol with a `likely` value. */
kiln_term kiln_term_quotient(kiln_symbols *symbols, kiln_term a, kiln_term b);

kiln_term kiln_term_add(kiln_symbols *symbols, kiln_term a, kiln_term b);
kiln_term kiln_term_subtract(kiln_term a, kiln_term b);
kiln_term kiln_term_broadcast(kiln_symbols *symbols, kiln_term a, kiln_term b);

/* Two known terms are equal if their texts are. */
const char *kiln_term_text(kiln_arena *arena, kiln_term term);

/* What is known of a term that is one symbol alone, or NULL. */
kiln_symbol *kiln_term_symbol(const kiln_symbols *symbols, kiln_term term);

/* A new symbol, of at most `bound`, which may be unknown. */
kiln_term kiln_term_fresh(kiln_symbols *symbols, kiln_term bound);

#endif
