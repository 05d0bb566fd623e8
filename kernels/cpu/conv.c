/* One routine serves all three kernels, as a GEMM whose right-hand side is gathered a
 * panel at a time. Rows are output channels, columns are positions, and the depth runs over taps
 * and pairs of input channels. Quantised values of 31 bits are held as two planes of halves. */
#include "kernels/cpu/conv.h"

#include <inttypes.h>
#include <string.h>

enum {
    RANK = KILN_CONV_MAX_RANK,
    ROWS = KILN_CONV_ROWS,
    COLUMNS = KILN_CONV_COLUMNS,
    TASK_TILES = 32, /* Of rows. With the panel, their sums take 80 KiB of a task's stack. */
    KEPT_TAPS = 64,
};

enum { LOW, HIGH, MIDDLE };

/* Where a tensor's runs of positions or taps start: by group, by image or row, and by channel. */
typedef struct {
    int64_t group, outer, channel;
} strides;

/* Real values with their absmax, or else quantised ones. */
typedef struct {
    const float *values;
    float absmax;
    const kiln_tensor *quants;
    strides at;
} operand;

/* Weights are packed as [plane][group][tile of rows][tap][pair][ROWS]. */
typedef struct {
    kiln_precision mode;
    int64_t planes, groups, rows, channels, taps;
    int64_t tiles, pairs, plane_size;
} filter_shape;

typedef struct {
    const kiln_call *call;
    kiln_conv_geometry g;
    filter_shape f;
    operand x;
    const kiln_conv_pair *weights;
    const float *weight_max; /* For each output channel, or for all. */
    bool per_channel;
    const float *bias;
    float *y;
    strides y_at;

    /* Filled in by `convolve`. x is packed as [plane][group][pair][image][position]. */
    kiln_conv_pair *x_pairs;
    int64_t x_plane_size;

    /* Outputs of a transposed convolution that lie a stride apart use the same taps, so each such
     * phase has panels of its own. `grid` is the size of a phase. */
    int64_t phases[RANK], grid[RANK], phase_panels;

    /* A task takes one panel of a block of rows, or of several groups if those are small. */
    int64_t row_blocks, task_groups, group_blocks;
} problem;

/* Where in x each column of a panel reads at one tap; negative for padding. */
typedef struct {
    int64_t at[COLUMNS];
    bool any, is_run;
} sources;

typedef struct {
    int64_t origin[COLUMNS][RANK]; /* In x, of the column's window. */
    int64_t image[COLUMNS];
    int64_t target[COLUMNS]; /* In y; negative for a column past the end. */
    int64_t phase[RANK];
    int64_t group, first_tile, tile_count;

    int64_t start, depth; /* What of the depth `values` holds. */
    _Alignas(32) kiln_conv_pair values[2][KILN_CONV_MAX_DEPTH][COLUMNS];
    _Alignas(32) int64_t sums[TASK_TILES][3][ROWS][COLUMNS];
} panel;

static filter_shape shape_filter(kiln_precision mode, int64_t groups, int64_t rows,
                                 int64_t channels, int64_t taps)
{
    filter_shape f = {.mode = mode, .groups = groups, .rows = rows, .channels = channels};
    f.planes = kiln_conv_quant_dtype(mode) == KILN_INT32 ? 2 : 1;
    f.taps = taps;
    f.tiles = KILN_CEIL_DIV(rows, ROWS);
    f.pairs = KILN_CEIL_DIV(channels, 2);
    f.plane_size = groups * f.tiles * taps * f.pairs * ROWS;
    return f;
}

static filter_shape filter_of(const kiln_conv_geometry *g)
{
    return shape_filter(g->mode, g->groups, g->out_channels / g->groups, g->in_channels / g->groups,
                        kiln_conv_volume(g->kernel));
}

static strides weight_strides(const filter_shape *f, bool transposed)
{
    int64_t group = f->rows * f->channels * f->taps;
    return transposed ? (strides){group, f->taps, f->rows * f->taps}
                      : (strides){group, f->channels * f->taps, f->taps};
}

static strides image_strides(int64_t groups, int64_t channels, const int64_t sizes[RANK])
{
    int64_t volume = kiln_conv_volume(sizes);
    return (strides){channels / groups * volume, channels * volume, volume};
}

static operand real_operand(int64_t count, const float *values, strides at)
{
    return (operand){values, kiln_conv_absmax((size_t)count, values), NULL, at};
}

static kiln_status allocate_pairs(int64_t count, kiln_conv_pair **pairs, kiln_error *err)
{
    *pairs = calloc((size_t)KILN_MAX(count, 1), sizeof **pairs);
    if (!*pairs)
        return kiln_fail(err, KILN_ERR_FULL, "no memory for a convolution's %" PRId64 " values",
                         2 * count);
    return KILN_OK;
}

/* Stores a quantised value in `pair`, and its high half `plane_size` further on if that is not
 * zero. */
static inline void store_quant(kiln_conv_pair *pair, int64_t plane_size, int64_t channel,
                               int32_t quant)
{
    if (plane_size) {
        kiln_conv_pair *high = pair + plane_size;
        *(channel % 2 ? &high->second : &high->first) = (int16_t)(quant / KILN_CONV_HALF);
        quant %= KILN_CONV_HALF;
    }
    *(channel % 2 ? &pair->second : &pair->first) = (int16_t)quant;
}

/* `row` counts through all groups. False if a quantised value's halves do not fit 16 bits. */
static bool pack_row(const filter_shape *f, const operand *w, int64_t row, kiln_conv_pair *packed)
{
    int64_t group = row / f->rows, r = row % f->rows;
    packed += (group * f->tiles + r / ROWS) * f->taps * f->pairs * ROWS + r % ROWS;
    for (int64_t c = 0; c < f->channels; c++) {
        int64_t from = group * w->at.group + r * w->at.outer + c * w->at.channel;
        for (int64_t tap = 0; tap < f->taps; tap++) {
            int64_t quant = w->quants
                                ? kiln_tensor_get_int(w->quants, (size_t)(from + tap))
                                : kiln_conv_quantise(f->mode, w->values[from + tap], w->absmax);
            if (imaxabs(quant) > kiln_conv_quant_max(KILN_PRECISION_INT31))
                return false;
            store_quant(packed + (tap * f->pairs + c / 2) * ROWS, f->planes > 1 ? f->plane_size : 0,
                        c, (int32_t)quant);
        }
    }
    return true;
}

static kiln_status pack(const filter_shape *f, const operand *w, kiln_conv_pair **packed,
                        kiln_error *err)
{
    KILN_TRY(allocate_pairs(f->planes * f->plane_size, packed, err));
    for (int64_t row = 0; row < f->groups * f->rows; row++) {
        if (pack_row(f, w, row, *packed))
            continue;
        free(*packed);
        *packed = NULL;
        return kiln_fail(err, KILN_ERR_INPUT,
                         "output channel %" PRId64 " has a weight beyond 31 bits", row);
    }
    return KILN_OK;
}

/* `index` counts pairs of channels through all groups. */
static void quantise_pair(void *context, size_t index)
{
    const problem *p = context;
    const operand x = p->x;
    int64_t group = (int64_t)index / p->f.pairs, first = (int64_t)index % p->f.pairs * 2;
    int64_t volume = kiln_conv_volume(p->g.in), plane_size = p->f.planes > 1 ? p->x_plane_size : 0;
    for (int64_t n = 0; n < p->g.batch; n++) {
        kiln_conv_pair *to = p->x_pairs + ((int64_t)index * p->g.batch + n) * volume;
        for (int64_t c = first; c < KILN_MIN(first + 2, p->f.channels); c++) {
            const float *from = x.values + group * x.at.group + n * x.at.outer + c * x.at.channel;
            for (int64_t i = 0; i < volume; i++)
                store_quant(to + i, plane_size, c,
                            kiln_conv_quantise(p->f.mode, from[i], x.absmax));
        }
    }
}

/* Takes the fastest-moving part off a flat index. */
static int64_t take(int64_t *index, int64_t size)
{
    int64_t part = *index % size;
    *index /= size;
    return part;
}

static void place_panel(const problem *p, int64_t index, panel *b)
{
    const kiln_conv_geometry *g = &p->g;
    int64_t column = take(&index, p->phase_panels) * COLUMNS, at[RANK];
    for (int axis = RANK - 1; axis >= 0; axis--) {
        b->phase[axis] = take(&index, p->phases[axis]);
        at[axis] = take(&column, p->grid[axis]);
    }
    b->first_tile = take(&index, p->row_blocks) * TASK_TILES;
    b->tile_count = KILN_MIN(p->f.tiles - b->first_tile, TASK_TILES);
    b->group = index * p->task_groups;

    for (int64_t c = 0, image = column; c < COLUMNS; c++) {
        bool inside = image < g->batch;
        int64_t position = 0;
        for (int axis = 0; axis < RANK; axis++) {
            int64_t stretched = at[axis] * g->stride[axis];
            int64_t o = g->transposed ? stretched + b->phase[axis] : at[axis];
            b->origin[c][axis] = g->transposed ? at[axis] : stretched;
            inside &= o < g->out[axis];
            position = position * g->out[axis] + KILN_MIN(o, g->out[axis]);
        }
        b->image[c] = image;
        b->target[c] = inside ? image * p->y_at.outer + position : -1;

        int axis = RANK - 1;
        while (axis >= 0 && ++at[axis] == p->grid[axis])
            at[axis--] = 0;
        image += axis < 0;
    }
}

static void find_sources(const problem *p, const panel *b, int64_t tap, sources *found)
{
    const kiln_conv_geometry *g = &p->g;
    int64_t shift[RANK];
    found->any = false;
    for (int axis = RANK - 1; axis >= 0; axis--) {
        shift[axis] = take(&tap, g->kernel[axis]) * g->dilation[axis] - g->pad[axis];
        if (g->transposed && (b->phase[axis] - shift[axis]) % g->stride[axis] != 0)
            return;
        if (g->transposed)
            shift[axis] = (b->phase[axis] - shift[axis]) / g->stride[axis];
    }
    found->is_run = true;
    for (int c = 0; c < COLUMNS; c++) {
        bool inside = b->target[c] >= 0;
        int64_t source = b->image[c];
        for (int axis = 0; axis < RANK && inside; axis++) {
            int64_t i = b->origin[c][axis] + shift[axis];
            inside = i >= 0 && i < g->in[axis];
            source = inside ? source * g->in[axis] + i : 0;
        }
        found->at[c] = inside ? source : -1;
        found->any |= inside;
        found->is_run &= inside && source == found->at[0] + c;
    }
}

static void multiply_panel(const problem *p, panel *b)
{
    const filter_shape *f = &p->f;
    const kiln_conv_tiles *tiles = ((const kiln_cpu_session *)p->call->session)->isa->conv;
    kiln_conv_tile *tile = f->mode == KILN_PRECISION_INT8 ? tiles->bytes : tiles->words;
    size_t depth = (size_t)b->depth;
    for (int64_t t = 0; depth && t < b->tile_count; t++) {
        int64_t first = (b->group * f->tiles + b->first_tile + t) * f->taps * f->pairs + b->start;
        const kiln_conv_pair *low = p->weights + first * ROWS;
        if (f->mode != KILN_PRECISION_INT31)
            tile(depth, low, b->values[LOW][0], b->sums[t][LOW]);
        if (f->planes == 1)
            continue;
        tile(depth, low, b->values[HIGH][0], b->sums[t][MIDDLE]);
        tile(depth, low + f->plane_size, b->values[LOW][0], b->sums[t][MIDDLE]);
        tile(depth, low + f->plane_size, b->values[HIGH][0], b->sums[t][HIGH]);
    }
    b->start += b->depth;
    b->depth = 0;
}

static void gather_tap(const problem *p, panel *b, const sources *tap)
{
    int64_t pair_size = p->g.batch * kiln_conv_volume(p->g.in);
    for (int64_t pair = 0; pair < p->f.pairs; pair++) {
        for (int64_t plane = 0; plane < p->f.planes; plane++) {
            const kiln_conv_pair *from =
                p->x_pairs + plane * p->x_plane_size + (b->group * p->f.pairs + pair) * pair_size;
            kiln_conv_pair *to = b->values[plane][b->depth];
            if (tap->is_run)
                memcpy(to, from + tap->at[0], COLUMNS * sizeof *to);
            else
                for (int c = 0; c < COLUMNS; c++)
                    to[c] = tap->at[c] < 0 ? (kiln_conv_pair){0} : from[tap->at[c]];
        }
        if (++b->depth == KILN_CONV_MAX_DEPTH)
            multiply_panel(p, b);
    }
}

static void write_row(const problem *p, const panel *b, int64_t row)
{
    int64_t m = b->group * p->f.rows + row;
    double step = kiln_conv_step(p->f.mode, p->x.absmax, p->weight_max[p->per_channel ? m : 0]);
    float bias = p->bias ? p->bias[m] : 0;
    float *y = p->y + b->group * p->y_at.group + row * p->y_at.channel;
    const int64_t (*sums)[ROWS][COLUMNS] = b->sums[row / ROWS - b->first_tile];
    int64_t r = row % ROWS;
    for (int c = 0; c < COLUMNS; c++) {
        kiln_conv_sums three = {sums[HIGH][r][c], sums[MIDDLE][r][c], sums[LOW][r][c]};
        if (b->target[c] >= 0)
            y[b->target[c]] = kiln_conv_result(three, step, bias);
    }
}

static void run_group(const problem *p, panel *b, const sources kept[KEPT_TAPS])
{
    memset(b->sums, 0, (size_t)b->tile_count * sizeof b->sums[0]);
    b->start = b->depth = 0;
    for (int64_t tap = 0; tap < p->f.taps; tap++) {
        sources fresh;
        if (tap >= KEPT_TAPS)
            find_sources(p, b, tap, &fresh);
        const sources *found = tap < KEPT_TAPS ? &kept[tap] : &fresh;
        if (found->any) {
            gather_tap(p, b, found);
        } else {
            multiply_panel(p, b);
            b->start += p->f.pairs;
        }
    }
    multiply_panel(p, b);

    int64_t end = KILN_MIN((b->first_tile + b->tile_count) * ROWS, p->f.rows);
    for (int64_t row = b->first_tile * ROWS; row < end; row++)
        write_row(p, b, row);
}

static void run_panel(void *context, size_t index)
{
    const problem *p = context;
    panel b;
    sources kept[KEPT_TAPS];
    place_panel(p, (int64_t)index, &b);
    for (int64_t tap = 0; tap < KILN_MIN(p->f.taps, KEPT_TAPS); tap++)
        find_sources(p, &b, tap, &kept[tap]);
    for (int64_t end = KILN_MIN(b.group + p->task_groups, p->f.groups); b.group < end; b.group++)
        run_group(p, &b, kept);
}

static kiln_status convolve(problem *p, kiln_error *err)
{
    const kiln_conv_geometry *g = &p->g;
    for (int axis = 0; axis < RANK; axis++) {
        int64_t apart = g->transposed ? g->stride[axis] : 1;
        p->phases[axis] = KILN_MIN(apart, g->out[axis]);
        p->grid[axis] = KILN_CEIL_DIV(g->out[axis], apart);
    }
    p->phase_panels = KILN_CEIL_DIV(g->batch * kiln_conv_volume(p->grid), COLUMNS);
    p->row_blocks = KILN_CEIL_DIV(p->f.tiles, TASK_TILES);
    p->task_groups = KILN_MAX(TASK_TILES / p->f.tiles, 1);
    p->group_blocks = KILN_CEIL_DIV(g->groups, p->task_groups);
    p->x_plane_size = g->groups * p->f.pairs * g->batch * kiln_conv_volume(g->in);
    KILN_TRY(allocate_pairs(p->f.planes * p->x_plane_size, &p->x_pairs, err));

    int64_t panels =
        p->phase_panels * kiln_conv_volume(p->phases) * p->row_blocks * p->group_blocks;
    p->call->parallel_for(p->call, quantise_pair, p, (size_t)(g->groups * p->f.pairs));
    p->call->parallel_for(p->call, run_panel, p, (size_t)panels);
    free(p->x_pairs);
    return KILN_OK;
}

static problem image_problem(const kiln_call *call, const kiln_conv_geometry *g, const float *x,
                             float *y)
{
    return (problem){
        .call = call,
        .g = *g,
        .f = filter_of(g),
        .x = real_operand(kiln_conv_x_count(g), x, image_strides(g->groups, g->in_channels, g->in)),
        .y = y,
        .y_at = image_strides(g->groups, g->out_channels, g->out),
    };
}

static kiln_status convolve_with_real_weights(problem p, operand weight, kiln_error *err)
{
    kiln_conv_pair *packed;
    KILN_TRY(pack(&p.f, &weight, &packed, err));
    p.weights = packed;
    p.weight_max = &weight.absmax;
    kiln_status status = convolve(&p, err);
    free(packed);
    return status;
}

kiln_status kiln_int_conv_pack(const kiln_conv_spec *spec, const kiln_tensor *weight,
                               kiln_conv_pair **packed, kiln_error *err)
{
    int64_t count = (int64_t)kiln_tensor_count(weight);
    if (weight->dtype != kiln_conv_quant_dtype(spec->mode) || weight->rank != spec->rank + 2 ||
        !count || weight->dims[0] % spec->groups != 0)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s weights of shape %s do not suit a %d-D %s convolution in %d group(s)",
                         kiln_dtype_name(weight->dtype),
                         kiln_dims_text(weight->dims, weight->rank).text, spec->rank,
                         kiln_precision_names[spec->mode], spec->groups);
    int64_t first = weight->dims[0] / spec->groups, second = weight->dims[1];
    filter_shape f =
        shape_filter(spec->mode, spec->groups, spec->transposed ? second : first,
                     spec->transposed ? first : second, count / weight->dims[0] / second);
    operand quants = {.quants = weight, .at = weight_strides(&f, spec->transposed)};
    return pack(&f, &quants, packed, err);
}

kiln_status kiln_int_conv(const kiln_call *call, const kiln_conv_geometry *g, const float *x,
                          const kiln_conv_pair *packed, const float *weight_max, const float *bias,
                          float *y, kiln_error *err)
{
    problem p = image_problem(call, g, x, y);
    p.weights = packed;
    p.weight_max = weight_max;
    p.per_channel = true;
    p.bias = bias;
    return convolve(&p, err);
}

kiln_status kiln_int_conv_input_gradient(const kiln_call *call, const kiln_conv_geometry *g,
                                         const float *y_gradient, const float *weight,
                                         float *x_gradient, kiln_error *err)
{
    kiln_conv_geometry reverse = kiln_conv_geometry_reverse(g);
    problem p = image_problem(call, &reverse, y_gradient, x_gradient);
    strides at = weight_strides(&p.f, reverse.transposed);
    return convolve_with_real_weights(p, real_operand(kiln_conv_weight_count(g), weight, at), err);
}

static strides swap_outer_and_channel(strides at)
{
    return (strides){at.group, at.channel, at.outer};
}

/* This too is a convolution: of x, with its images as channels and its channels as images, by y's
 * gradient, with strides and dilations exchanged. */
kiln_status kiln_int_conv_weight_gradient(const kiln_call *call, const kiln_conv_geometry *g,
                                          const float *x, const float *y_gradient,
                                          float *weight_gradient, kiln_error *err)
{
    if (g->transposed) {
        kiln_conv_geometry reverse = kiln_conv_geometry_reverse(g);
        return kiln_int_conv_weight_gradient(call, &reverse, y_gradient, x, weight_gradient, err);
    }
    problem p = image_problem(call, g, x, weight_gradient);
    strides y_at = swap_outer_and_channel(p.y_at);
    p.x.at = swap_outer_and_channel(p.x.at);
    p.y_at = swap_outer_and_channel(weight_strides(&p.f, false));
    p.g.batch = p.f.channels;
    p.g.in_channels = g->batch * g->groups;
    memcpy(p.g.kernel, g->out, sizeof g->out);
    memcpy(p.g.out, g->kernel, sizeof g->kernel);
    memcpy(p.g.stride, g->dilation, sizeof g->dilation);
    memcpy(p.g.dilation, g->stride, sizeof g->stride);
    p.f = filter_of(&p.g);
    return convolve_with_real_weights(p, real_operand(kiln_conv_y_count(g), y_gradient, y_at), err);
}
