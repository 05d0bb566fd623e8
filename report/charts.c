/* The report's two charts, as inline SVG. Errors are drawn on a logarithmic axis. */
#include <string.h>

#include "report/markup.h"

enum { WIDTH = 460, HEIGHT = 240, LEFT = 62, RIGHT = 452, TOP = 10, BOTTOM = 196 };

/* The axis runs between two of the numbers …, 0.5, 1, 2, 5, 10, …, of which 1 is step 0. */
enum { STEPS_A_DECADE = 3, LEAST_STEPS = 2, MOST_STEPS = 18, MOST_LINES = 7 };

typedef struct {
    int low, high;
} log_axis;

static double step_value(int step)
{
    static const double firsts[] = {1, 2, 5};
    int within = (step % STEPS_A_DECADE + STEPS_A_DECADE) % STEPS_A_DECADE;
    int power = (step - within) / STEPS_A_DECADE;
    return firsts[within] * pow(10, power);
}

static int first_step_above(double value)
{
    int step = STEPS_A_DECADE * (int)floor(log10(fmax(fmin(value, 1e30), 1e-30)));
    for (int i = 0; i < STEPS_A_DECADE && step_value(step) <= value; i++)
        step++;
    return step;
}

static log_axis fit_errors(const json_t *items, double also)
{
    double least = also > 0 ? also : INFINITY, most = also > 0 ? also : 0;
    const json_t *item;
    KILN_EACH_ITEM (item, items) {
        double error = kiln_member_number(item, "error");
        if (error > 0) {
            least = fmin(least, error);
            most = fmax(most, fmax(error, kiln_member_number(item, "bound")));
        }
    }
    if (most == 0)
        return (log_axis){-4 * STEPS_A_DECADE, 0};
    int high = first_step_above(most), low = first_step_above(0.8 * least) - 1;
    return (log_axis){KILN_MAX(KILN_MIN(low, high - LEAST_STEPS), high - MOST_STEPS), high};
}

/* Zero and whatever else is below the axis lie on it. */
static double y_of(log_axis axis, double error)
{
    double low = step_value(axis.low);
    double share = error > 0 ? log(error / low) / log(step_value(axis.high) / low) : 0;
    return BOTTOM - fmin(fmax(share, 0), 1) * (BOTTOM - TOP);
}

static void open_chart(kiln_buffer *html, const char *id, const char *x_label, log_axis axis)
{
    kiln_buffer_printf(
        html,
        "<svg id=%s viewBox='0 0 %d %d' role=img aria-label='Error by %s'>"
        "<text x=%d y=%d text-anchor=middle>%s</text>"
        "<text transform='translate(12 %d) rotate(-90)' text-anchor=middle>error</text>",
        id, WIDTH, HEIGHT, x_label, (LEFT + RIGHT) / 2, HEIGHT - 6, x_label, (TOP + BOTTOM) / 2);
    kiln_buffer_printf(html, "<path class=grid d='M%d %dH%d'/>", LEFT, BOTTOM, RIGHT);
    for (int step = axis.low; step <= axis.high; step++) {
        if (axis.high - axis.low >= MOST_LINES && step % STEPS_A_DECADE)
            continue;
        double y = y_of(axis, step_value(step));
        kiln_buffer_printf(html,
                           "<path class=grid d='M%d %.1fH%d'/>"
                           "<text x=%d y=%.1f text-anchor=end>%g</text>",
                           LEFT, y, RIGHT, LEFT - 6, y + 4, step_value(step));
    }
}

/* A round step that divides `most` into at most six. */
static double tick_step(double most)
{
    double unit = pow(10, floor(log10(most / 6)));
    return unit * (most <= 12 * unit ? 2 : most <= 30 * unit ? 5 : 10);
}

static double x_of(double value, double most)
{
    return LEFT + value / most * (RIGHT - LEFT);
}

static void add_plan(kiln_buffer *html, const json_t *plan, size_t number, double x, log_axis axis,
                     double budget)
{
    double error = kiln_member_number(plan, "error"), bound = kiln_member_number(plan, "bound");
    double y = isnan(error) ? TOP : y_of(axis, error);
    bool chosen = json_is_true(json_object_get(plan, "chosen"));
    if (bound > error)
        kiln_buffer_printf(html, "<path class=whisker d='M%.1f %.1fV%.1fm-3 0h6'/>", x, y,
                           y_of(axis, bound));
    kiln_buffer_printf(html, "<circle class=%s cx=%.1f cy=%.1f r=%d><title>",
                       chosen            ? "chosen"
                       : error <= budget ? "within"
                                         : "over",
                       x, y, chosen ? 7 : 5);
    kiln_html_text(html, kiln_member_text(plan, "label"));
    kiln_buffer_printf(html, ": error %s</title></circle>", kiln_figure(error).text);
    kiln_buffer_printf(html, "<text x=%.1f y=%.1f>%zu</text>", x + 9, y + 4, number);
}

void kiln_html_plan_plot(kiln_buffer *html, const json_t *report)
{
    const json_t *plans = json_object_get(report, "plans"), *plan;
    double budget = kiln_member_number(report, "budget"), slowest = 0;
    double fp32_ms = kiln_member_number(json_object_get(report, "latency"), "fp32_ms");
    size_t timed_count = 0;
    KILN_EACH_ITEM (plan, plans) {
        slowest = fmax(slowest, kiln_member_number(plan, "ms"));
        timed_count += !isnan(kiln_member_number(plan, "ms"));
    }
    /* Where most plans were not timed, the share that each lowers stands in for its speed. */
    bool timed = 2 * timed_count >= json_array_size(plans) && slowest > 1e-9 && slowest < 1e12;
    double most = 1.08 * (timed ? fmax(slowest, fmin(fp32_ms, 1e3 * slowest)) : 100);

    log_axis axis = fit_errors(plans, budget);
    open_chart(html, "plan-plot", timed ? "latency (ms)" : "multiply-adds lowered (%)", axis);
    double step = tick_step(most);
    for (int i = 0; i * step <= most; i++)
        kiln_buffer_printf(html, "<text x=%.1f y=%d text-anchor=middle>%g</text>",
                           x_of(i * step, most), BOTTOM + 18, i * step);
    if (budget > 0)
        kiln_buffer_printf(html,
                           "<path class=limit d='M%d %.1fH%d'/><text x=%d y=%.1f>budget</text>",
                           LEFT, y_of(axis, budget), RIGHT, LEFT + 4, y_of(axis, budget) - 5);
    if (timed && fp32_ms > 0)
        kiln_buffer_printf(
            html,
            "<path class=limit d='M%.1f %dV%d'/><text x=%.1f y=%d text-anchor=end>fp32</text>",
            x_of(fp32_ms, most), TOP, BOTTOM, x_of(fp32_ms, most) - 5, BOTTOM - 6);
    KILN_EACH_ITEM (plan, plans) {
        double x =
            timed ? kiln_member_number(plan, "ms") : 100 * kiln_member_number(plan, "lowered_macs");
        if (!isnan(x))
            add_plan(html, plan, plan_index + 1, x_of(x, most), axis, budget);
    }
    kiln_buffer_printf(html, "</svg><p class=legend><i class=chosen></i>chosen<i class=within></i>"
                             "within budget<i class=over></i>over &ensp;&#8868;&nbsp;bound</p>");
}

enum { COLOURS = 6 };

/* fp32 is grey, colour 0; the others take theirs as they first appear. */
typedef struct {
    const char *names[COLOURS];
    size_t count;
} legend;

static size_t colour_of(legend *key, const char *precision)
{
    for (size_t i = 0; i < key->count; i++)
        if (strcmp(key->names[i], precision) == 0)
            return i;
    if (key->count < COLOURS)
        key->names[key->count++] = precision;
    return key->count - 1;
}

void kiln_html_layer_chart(kiln_buffer *html, const json_t *report)
{
    const json_t *layers = json_object_get(report, "layers"), *layer;
    log_axis axis = fit_errors(layers, 0);
    double pitch = fmin((double)(RIGHT - LEFT) / (double)json_array_size(layers), 48), x = LEFT;
    legend key = {{"fp32"}, 1};
    open_chart(html, "layer-chart", "layer, in the order of the graph", axis);
    KILN_EACH_ITEM (layer, layers) {
        const char *precision = kiln_member_text(layer, "precision");
        double error = kiln_member_number(layer, "error"), y = fmin(y_of(axis, error), BOTTOM - 3);
        kiln_buffer_printf(html, "<rect class=c%zu x=%.2f y=%.1f width=%.2f height=%.1f><title>",
                           colour_of(&key, precision), x + 0.1 * pitch, y, 0.8 * pitch, BOTTOM - y);
        kiln_html_text(html, kiln_member_text(layer, "name"));
        kiln_buffer_printf(html, ": ");
        kiln_html_text(html, precision);
        kiln_buffer_printf(html, ", error %s</title></rect>", kiln_figure(error).text);
        x += pitch;
    }
    kiln_buffer_printf(html, "</svg><p class=legend>");
    for (size_t i = 0; i < key.count; i++) {
        kiln_buffer_printf(html, "<i class=c%zu></i>", i);
        kiln_html_text(html, key.names[i]);
    }
    kiln_buffer_printf(html, "</p>");
}
