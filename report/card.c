/* The README.md of a result's folder, in the form that the Hugging Face hub reads. */
#include <string.h>

#include "report/fields.h"
#include "report/render.h"
#include "report/target.h"

/* A value that is not a plain name is left out, so none can be markup or more YAML. */
static void add_field(kiln_buffer *card, const char *key, const char *value)
{
    static const char plain[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/";
    if (*value && !value[strspn(value, plain)])
        kiln_buffer_printf(card, "%s: \"%s\"\n", key, value);
}

static void add_metadata(const json_t *report, kiln_buffer *card)
{
    const json_t *source = json_object_get(report, "source");
    const char *name = kiln_member_text(source, "name");
    kiln_buffer_printf(card, "---\ntags: [onnx, kiln]\n");
    add_field(card, "license", kiln_member_text(source, "license"));
    if (strncmp(name, "hf://", strlen("hf://")) == 0) {
        add_field(card, "base_model", name + strlen("hf://"));
        add_field(card, "base_model_relation", "quantized");
    }
    kiln_buffer_printf(card, "---\n\n");
}

/* The summary stands as indented code, in which nothing is markup. */
void kiln_render_model_card(const json_t *report, kiln_buffer *card)
{
    add_metadata(report, card);
    kiln_buffer_printf(card, "# Converted by Kiln\n\n");
    kiln_buffer summary = {0};
    kiln_render_summary(report, &summary);
    char *lines = summary.data;
    for (const char *line; (line = strsep(&lines, "\n"));)
        if (*line)
            kiln_buffer_printf(card, "    %s\n", line);
    kiln_buffer_free(&summary);
    kiln_buffer_printf(
        card, "\nThe verdict compares the model here with the original, on samples that the "
              "conversion did not see.\n`report.json` has the figures, and the machine that "
              "they were measured on.\n\n## Use\n\n");
    const kiln_target_traits *target = kiln_report_target(report);
    if (!target->has_provider)
        kiln_buffer_printf(card, "Open the ONNX files with %s. They need nothing of Kiln's.\n",
                           target->title);
    else
        kiln_buffer_printf(
            card,
            "```python\nimport kiln_client\n\nmodel = kiln_client.load(\"path/to/this/folder\")\n"
            "```\n\nThat opens it with Optimum or sentence-transformers, on Kiln's provider. "
            "They load the folder without\nKiln too, and then run it on ONNX Runtime's own "
            "kernels.\n");
}
