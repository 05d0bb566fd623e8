#include "report/compare.h"

#include <string.h>

#include "report/fields.h"
#include "report/figures.h"

enum { COMPARISON_SCHEMA = 1 };

typedef enum { SPOILS_NOTHING = 0, SPOILS_ERROR = 1, SPOILS_SPEED = 2 } spoilage;

#define SPLITS "The held-out samples differ, so the errors cannot be set against each other."
#define MACHINES "The machines differ, so the speeds cannot be set against each other."

/* Each is a member of a side, or of one of its maps. One that a side lacks is not compared. The
 * first of a topic's rows that differs speaks for it. */
static const struct {
    const char *topic, *map, *key;
    int spoils;
    const char *message;
} contrasts[] = {
    {"samples", "hashes", "samples", SPOILS_ERROR | SPOILS_SPEED,
     "The samples differ, so neither the errors nor the speeds can be set against each other."},
    {"samples", "samples", "held_out", SPOILS_ERROR, SPLITS},
    {"samples", "samples", "seed", SPOILS_ERROR, SPLITS},
    {"measure", NULL, "measure", SPOILS_ERROR,
     "The measures differ, so the errors cannot be set against each other."},
    {"machine", "hardware", "device", SPOILS_SPEED, MACHINES},
    {"machine", "hardware", "architecture", SPOILS_SPEED, MACHINES},
    {"machine", "hardware", "cores", SPOILS_SPEED, MACHINES},
    {"machine", "hardware", "threads", SPOILS_SPEED,
     "The machines' numbers of threads differ, so the speeds cannot be set against each other."},
    {"runtime", "versions", "onnxruntime", SPOILS_SPEED,
     "The versions of ONNX Runtime differ, so the speeds cannot be set against each other."},
    {"runtime", NULL, "target", SPOILS_SPEED,
     "The targets differ, so the speeds cannot be set against each other."},
    {"source", "hashes", "graph", SPOILS_NOTHING,
     "The sources' graphs differ. Each error and speed-up is against its own source."},
    {"source", "hashes", "source", SPOILS_NOTHING,
     "The sources differ. Each error is against its own source, so it does not say which model is "
     "the better."},
    {"verifier", NULL, "earlier_verifier", SPOILS_NOTHING,
     "One verdict is the earlier verifier's, which asked for less."},
};

static json_t *describe_side(kiln_compared side)
{
    static const char *const copied[] = {"name",    "reason",   "hashes",
                                         "samples", "hardware", "versions"};
    json_t *json = json_pack("{ss}", "label", side.label);
    json_object_update_new(json, kiln_figures_of(side.report));
    for (size_t i = 0; i < KILN_COUNT(copied); i++) {
        json_t *value = json_object_get(side.report, copied[i]);
        json_object_set(json, copied[i], value ? value : json_null());
    }
    return json;
}

static const json_t *contrasted(const json_t *side, size_t row)
{
    const json_t *map = contrasts[row].map ? json_object_get(side, contrasts[row].map) : side;
    const json_t *value = json_object_get(map, contrasts[row].key);
    return json_is_null(value) ? NULL : value;
}

static void add_caveat(json_t *caveats, const char *topic, const char *message)
{
    const json_t *last = json_array_get(caveats, json_array_size(caveats) - 1);
    if (strcmp(kiln_member_text(last, "topic"), topic) != 0)
        json_array_append_new(caveats, json_pack("{ss ss}", "topic", topic, "message", message));
}

/* Returns what the differences spoil. */
static int find_caveats(const json_t *a, const json_t *b, json_t *caveats)
{
    int spoiled = SPOILS_NOTHING;
    for (size_t row = 0; row < KILN_COUNT(contrasts); row++) {
        const json_t *left = contrasted(a, row), *right = contrasted(b, row);
        if (left && right && !json_equal(left, right)) {
            add_caveat(caveats, contrasts[row].topic, contrasts[row].message);
            spoiled |= contrasts[row].spoils;
        }
    }
    if (json_is_true(json_object_get(a, "noisy")) || json_is_true(json_object_get(b, "noisy"))) {
        add_caveat(caveats, "timing",
                   "A timing was noisy, so the speeds cannot be set against each other.");
        spoiled |= SPOILS_SPEED;
    }
    return spoiled;
}

static bool both_have(const json_t *a, const json_t *b, const char *key)
{
    return json_is_number(json_object_get(a, key)) && json_is_number(json_object_get(b, key));
}

/* A map from each layer's name to how it was lowered, in the report's order. */
static json_t *index_layers(const json_t *report)
{
    json_t *layers = json_object();
    const json_t *layer;
    KILN_EACH_ITEM (layer, json_object_get(report, "layers"))
        json_object_set_new(
            layers, kiln_member_text(layer, "name"),
            json_pack("{sO? sO? sO?}", "precision", json_object_get(layer, "precision"), "method",
                      json_object_get(layer, "method"), "error", json_object_get(layer, "error")));
    return layers;
}

static bool are_alike(const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, "precision"), json_object_get(b, "precision")) &&
           json_equal(json_object_get(a, "method"), json_object_get(b, "method"));
}

static void add_layers(json_t *comparison, const json_t *a_report, const json_t *b_report)
{
    json_t *a = index_layers(a_report), *b = index_layers(b_report), *all = json_copy(a);
    json_t *differing = json_array(), *unused;
    json_object_update_missing(all, b);
    const char *name;
    json_object_foreach (all, name, unused) {
        json_t *left = json_object_get(a, name), *right = json_object_get(b, name);
        if (!are_alike(left, right))
            json_array_append_new(differing,
                                  json_pack("{ss sO? sO?}", "name", name, "a", left, "b", right));
    }
    size_t alike = json_object_size(all) - json_array_size(differing);
    json_object_update_new(
        comparison, json_pack("{so sI}", "layers", differing, "layers_alike", (json_int_t)alike));
    json_decref(all);
    json_decref(a);
    json_decref(b);
}

json_t *kiln_compare(kiln_compared a, kiln_compared b)
{
    json_t *left = describe_side(a), *right = describe_side(b), *caveats = json_array();
    int spoiled = find_caveats(left, right, caveats);
    json_t *comparison = json_pack(
        "{si so so s{sb sb} so}", "schema", COMPARISON_SCHEMA, "a", left, "b", right, "comparable",
        "error", !(spoiled & SPOILS_ERROR) && both_have(left, right, "error"), "speed",
        !(spoiled & SPOILS_SPEED) && both_have(left, right, "speedup"), "caveats", caveats);
    add_layers(comparison, a.report, b.report);
    return comparison;
}
