#include "passes/shapes/terms.h"

#include <inttypes.h>
#include <string.h>

static const kiln_term unknown;

kiln_term kiln_term_number(int64_t number)
{
    return (kiln_term){.known = true, .factor = number};
}

bool kiln_term_is_number(kiln_term term)
{
    return term.known && !term.symbols[0];
}

bool kiln_term_is(kiln_term term, int64_t number)
{
    return kiln_term_is_number(term) && term.factor == number;
}

bool kiln_term_is_size(kiln_term term)
{
    return term.known && term.factor >= 0;
}

static bool same_symbols(kiln_term a, kiln_term b)
{
    return a.known && b.known && memcmp(a.symbols, b.symbols, sizeof a.symbols) == 0;
}

bool kiln_term_equal(kiln_term a, kiln_term b)
{
    return same_symbols(a, b) && a.factor == b.factor;
}

static kiln_term with_factor(kiln_term term, int64_t factor)
{
    if (factor == 0 || !term.symbols[0])
        return kiln_term_number(factor);
    term.factor = factor;
    return factor > 0 ? term : unknown;
}

kiln_term kiln_term_multiply(kiln_term a, kiln_term b)
{
    int64_t factor;
    if (!a.known || !b.known || __builtin_mul_overflow(a.factor, b.factor, &factor))
        return unknown;
    for (int i = 0; i < KILN_TERM_MAX_SYMBOLS && b.symbols[i]; i++) {
        int at = KILN_TERM_MAX_SYMBOLS - 1;
        if (a.symbols[at])
            return unknown;
        for (; at > 0 && a.symbols[at - 1] < b.symbols[i]; at--)
            a.symbols[at] = a.symbols[at - 1];
        a.symbols[at] = b.symbols[i];
    }
    return with_factor(a, factor);
}

kiln_term kiln_term_divide(kiln_term a, kiln_term b)
{
    if (!a.known || !b.known || b.factor <= 0 || a.factor % b.factor != 0)
        return unknown;
    kiln_term rest = {.known = true};
    int kept = 0, matched = 0;
    for (int i = 0; i < KILN_TERM_MAX_SYMBOLS && a.symbols[i]; i++) {
        if (a.symbols[i] == b.symbols[matched])
            matched++;
        else
            rest.symbols[kept++] = a.symbols[i];
    }
    if (matched < KILN_TERM_MAX_SYMBOLS && b.symbols[matched])
        return unknown;
    return with_factor(rest, a.factor / b.factor);
}

kiln_term kiln_term_fresh(kiln_symbols *symbols, kiln_term bound)
{
    KILN_ARENA_PUSH(symbols->arena, symbols->list, (kiln_symbol){.bound = bound});
    return (kiln_term){.known = true, .factor = 1, .symbols = {(uint32_t)symbols->list.count}};
}

static kiln_term named(kiln_symbols *symbols, const char *name)
{
    kiln_term *term = kiln_map_get(&symbols->by_name, name);
    if (!term) {
        term = kiln_arena_alloc(symbols->arena, 1, sizeof *term);
        *term = kiln_term_fresh(symbols, unknown);
        kiln_map_put(&symbols->by_name, kiln_arena_strdup(symbols->arena, name), term);
    }
    return *term;
}

const char *kiln_term_text(kiln_arena *arena, kiln_term term)
{
    return kiln_arena_format(arena, "%" PRId64 " %u %u %u %u", term.factor, term.symbols[0],
                             term.symbols[1], term.symbols[2], term.symbols[3]);
}

/* One symbol for each result of a commutative operation. */
static kiln_term symbol_for(kiln_symbols *symbols, char operation, kiln_term a, kiln_term b)
{
    const char *x = kiln_term_text(symbols->arena, a), *y = kiln_term_text(symbols->arena, b);
    bool ordered = strcmp(x, y) < 0;
    return named(symbols, kiln_arena_format(symbols->arena, "%s %c %s", ordered ? x : y, operation,
                                            ordered ? y : x));
}

kiln_term kiln_term_add(kiln_symbols *symbols, kiln_term a, kiln_term b)
{
    int64_t factor;
    if (kiln_term_is(a, 0) || kiln_term_is(b, 0))
        return kiln_term_is(a, 0) ? b : a;
    if (same_symbols(a, b))
        return __builtin_add_overflow(a.factor, b.factor, &factor) ? unknown
                                                                   : with_factor(a, factor);
    return kiln_term_is_size(a) && kiln_term_is_size(b) ? symbol_for(symbols, '+', a, b) : unknown;
}

kiln_term kiln_term_subtract(kiln_term a, kiln_term b)
{
    int64_t factor;
    if (kiln_term_is(b, 0))
        return a;
    if (!same_symbols(a, b) || __builtin_sub_overflow(a.factor, b.factor, &factor))
        return unknown;
    return with_factor(a, factor);
}

kiln_symbol *kiln_term_symbol(const kiln_symbols *symbols, kiln_term term)
{
    bool alone = term.known && term.factor == 1 && term.symbols[0] && !term.symbols[1];
    return alone ? &symbols->list.items[term.symbols[0] - 1] : NULL;
}

/* Is `a` what broadcasting it with `b` gives, whenever that succeeds? */
static bool absorbs(const kiln_symbols *symbols, kiln_term a, kiln_term b)
{
    const kiln_symbol *x = kiln_term_symbol(symbols, a), *y = kiln_term_symbol(symbols, b);
    return kiln_term_is(b, 1) || kiln_term_equal(a, b) ||
           (kiln_term_is_number(a) && a.factor != 1) ||
           (x && (kiln_term_equal(x->spans[0], b) || kiln_term_equal(x->spans[1], b))) ||
           (y && kiln_term_equal(y->bound, a));
}

kiln_term kiln_term_broadcast(kiln_symbols *symbols, kiln_term a, kiln_term b)
{
    if (absorbs(symbols, a, b))
        return a;
    if (absorbs(symbols, b, a))
        return b;
    if (!a.known || !b.known)
        return unknown;
    kiln_term both = symbol_for(symbols, '|', a, b);
    kiln_symbol *symbol = kiln_term_symbol(symbols, both);
    symbol->spans[0] = a;
    symbol->spans[1] = b;
    return both;
}

kiln_term kiln_term_quotient(kiln_symbols *symbols, kiln_term a, kiln_term b)
{
    kiln_term exact = kiln_term_divide(a, b);
    bool pairs_up = !exact.known && a.known && b.known && b.factor > 0 && a.factor % b.factor == 0;
    for (int i = 0; i < KILN_TERM_MAX_SYMBOLS; i++)
        pairs_up &= !a.symbols[i] == !b.symbols[i];
    if (!pairs_up)
        return exact;
    kiln_arena *arena = symbols->arena;
    kiln_term term = named(symbols, kiln_arena_format(arena, "%s / %s", kiln_term_text(arena, a),
                                                      kiln_term_text(arena, b)));
    kiln_term_symbol(symbols, term)->likely = a.factor / b.factor;
    return term;
}
