#include "report/generation.h"

#include "report/json.h"
#include "report/markup.h"

static void set_number(json_t *json, const char *key, double value)
{
    json_object_set_new(json, key, kiln_json_number(value));
}

json_t *kiln_report_generation_to_json(const kiln_report_generation *g)
{
    json_t *texts = json_array(), *json = json_pack("{s:I}", "tokens", (json_int_t)g->token_count);
    set_number(json, "kl", g->kl);
    set_number(json, "kl_p99", g->kl_p99);
    set_number(json, "top1_agreement", g->top1_agreement);
    set_number(json, "perplexity_ratio", g->perplexity_ratio);
    json_object_set_new(json, "shares_cache", json_boolean(g->shares_cache));
    double timed = g->timed_prompt_length ? 1 : NAN;
    set_number(json, "prompt_tokens_per_second", timed * g->converted.prompt);
    set_number(json, "decode_tokens_per_second", timed * g->converted.decode);
    set_number(json, "fp32_prompt_tokens_per_second", timed * g->fp32.prompt);
    set_number(json, "fp32_decode_tokens_per_second", timed * g->fp32.decode);
    json_object_set_new(json, "timed_prompt_tokens",
                        json_integer((json_int_t)g->timed_prompt_length));
    KILN_EACH (text, g->continuations)
        json_array_append_new(texts,
                              json_pack("{s:I, s:o, s:o}", "sample", (json_int_t)text->sample,
                                        "original", kiln_json_text(text->original), "converted",
                                        kiln_json_text(text->converted)));
    json_object_set_new(json, "continuations", texts);
    return json;
}

static kiln_figure_text figure(const json_t *g, const char *key)
{
    return kiln_figure(kiln_member_number(g, key));
}

static void add_agreement(const json_t *g, kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       "KL %s, and %s at the 99th percentile; the same top token %.1f%% of the "
                       "time; perplexity %.3f times the original's",
                       figure(g, "kl").text, figure(g, "kl_p99").text,
                       100 * kiln_member_number(g, "top1_agreement"),
                       kiln_member_number(g, "perplexity_ratio"));
}

static bool was_timed(const json_t *g)
{
    return !isnan(kiln_member_number(g, "decode_tokens_per_second"));
}

static void add_speeds(const json_t *g, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s a second in a prompt, and %s in decoding; fp32 does %s and %s",
                       figure(g, "prompt_tokens_per_second").text,
                       figure(g, "decode_tokens_per_second").text,
                       figure(g, "fp32_prompt_tokens_per_second").text,
                       figure(g, "fp32_decode_tokens_per_second").text);
}

void kiln_render_generation(const json_t *report, kiln_buffer *text)
{
    const json_t *g = json_object_get(report, "generation");
    if (isnan(kiln_member_number(g, "kl")))
        return;
    kiln_buffer_printf(text, "  text     ");
    add_agreement(g, text);
    if (was_timed(g)) {
        kiln_buffer_printf(text, "\n  tokens   ");
        add_speeds(g, text);
    }
    kiln_buffer_printf(text, "\n");
}

void kiln_html_generation(kiln_buffer *html, const json_t *report)
{
    static const kiln_column columns[] = {{"Sample", "sample", KILN_CELL_PLAIN},
                                          {"The original writes", "original", KILN_CELL_PROSE},
                                          {"The result writes", "converted", KILN_CELL_PROSE},
                                          {0}};
    const json_t *g = json_object_get(report, "generation");
    if (isnan(kiln_member_number(g, "kl")))
        return;
    kiln_buffer_printf(html,
                       "<section id=generation><h2>Generation <small>on %s held-out "
                       "tokens</small></h2><p>",
                       figure(g, "tokens").text);
    add_agreement(g, html);
    if (was_timed(g)) {
        kiln_buffer_printf(html, "<p>Tokens: ");
        add_speeds(g, html);
    }
    if (json_array_size(json_object_get(g, "continuations")))
        kiln_html_table(html, "continuations", json_object_get(g, "continuations"), columns);
    kiln_buffer_printf(html, "</section>\n");
}
