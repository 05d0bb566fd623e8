#include "workers/pipeline/keep.h"

#include <regex.h>
#include <string.h>

typedef struct {
    const kiln_prepared *prepared;
    const char *op_type;    /* Either this... */
    const regex_t *pattern; /* ...or this. */
} selector;

static bool selects(const selector *s, const kiln_node *node)
{
    if (!node)
        return false;
    return s->op_type ? strcmp(node->op_type, s->op_type) == 0
                      : regexec(s->pattern, node->name, 0, NULL, 0) == 0;
}

/* A fused node has the name of a node that it replaced, or of several joined by '+'. */
static bool selects_an_ancestor(const selector *s, const kiln_node *node)
{
    const kiln_map *before = &s->prepared->repaired->node_names;
    bool selected = selects(s, kiln_map_get(before, node->name));
    char *names = kiln_strdup(node->name), *rest = names;
    for (const char *name; node->fused && (name = strsep(&rest, "+"));)
        selected |= selects(s, kiln_map_get(before, name));
    free(names);
    return selected;
}

static size_t keep_selected(const selector *s)
{
    size_t count = 0;
    KILN_EACH_NODE (node, s->prepared->fused) {
        if (selects(s, node) || selects_an_ancestor(s, node)) {
            kiln_plan_keep(s->prepared->blank_plan, node->name);
            count++;
        }
    }
    return count;
}

static void keep_ops(const kiln_prepared *prepared, const char *list, kiln_report *report)
{
    char *types = kiln_strdup(list), *rest = types;
    for (const char *type; (type = strsep(&rest, ", "));)
        if (*type && !keep_selected(&(selector){prepared, .op_type = type}))
            kiln_report_add_advice(report, "--keep-ops %s matches no node of the fused model.",
                                   type);
    free(types);
}

kiln_status kiln_keep_named_nodes(const kiln_job_options *options, kiln_prepared *prepared,
                                  kiln_report *report, kiln_error *err)
{
    const char *text = options->keep_nodes;
    if (options->keep_ops)
        keep_ops(prepared, options->keep_ops, report);
    if (!text)
        return KILN_OK;

    regex_t pattern;
    int code = regcomp(&pattern, text, REG_EXTENDED | REG_NOSUB);
    if (code) {
        char cause[128];
        regerror(code, &pattern, cause, sizeof cause);
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--keep-nodes '%s' is no POSIX extended regular expression: %s", text,
                         cause);
    }
    if (!keep_selected(&(selector){prepared, .pattern = &pattern}))
        kiln_report_add_advice(report, "--keep-nodes '%s' matches no node of the fused model.",
                               text);
    regfree(&pattern);
    return KILN_OK;
}
