/* A depthwise convolution, or one in small groups, and both its gradients, in float.

   Rows of a plane are often shorter than a vector, so vectors lie across channels. A task copies a
   band of rows from eight planes into scratch memory, where a pixel is one vector and x is padded.
   Any kernel, stride and dilation then is the same loop over two tables:

       y[position] += w[tap] * x[window_at[position] + tap_at[tap]]

   The gradients are that line solved for x or for w. A sum never depends on how tasks are cut.

   library.py defines GROUP: the channels in a group, which has as many filters. It divides eight.
   The loop runs once for each member of a group, on a copy in which that member fills its group. */
#include "contract.h"
#include "operand.h"

enum { CHANNELS = 8, FEW_TERMS = 512, BAND_PIXELS = 2048 };
enum { X, W, Y }; /* What is being computed. */
typedef float pixel VECTOR_OF(CHANNELS);

typedef struct {
    const mg_call *call;
    depthwise_arguments is;
    int64_t bands, y_rows, x_rows;   /* Of an image; the rows of y in one, and of the padded x. */
    int64_t pitch;                   /* The width of the padded x. */
    int64_t padded, positions, taps; /* The pixels in a band's x and y, and in w. */
    int64_t *x_at;                   /* Where each pixel of x lies among the padding. */
    int64_t *in_order;               /* 0, 1, 2...: the same for y and w, which have none. */
    int64_t *window_at, *tap_at;
    int64_t in_a_task; /* Bands, which are counted on from one image to the next. */
} depthwise;

MG_INLINE void transpose(quad q[4]) {
    quad low = SHUFFLE(q[0], q[1], 0, 4, 1, 5), high = SHUFFLE(q[0], q[1], 2, 6, 3, 7);
    quad next_low = SHUFFLE(q[2], q[3], 0, 4, 1, 5), next_high = SHUFFLE(q[2], q[3], 2, 6, 3, 7);
    q[0] = SHUFFLE(low, next_low, 0, 1, 4, 5), q[1] = SHUFFLE(low, next_low, 2, 3, 6, 7);
    q[2] = SHUFFLE(high, next_high, 0, 1, 4, 5), q[3] = SHUFFLE(high, next_high, 2, 3, 6, 7);
}

/* Move four neighbouring pixels of four channels, whose planes lie `apart`. */
MG_INLINE void move_square(pixel *pixels, const int64_t *at, int64_t channel, float *row,
                           int64_t apart, int stores) {
    quad q[4], *in_pixels[4], *in_planes[4];
    UNROLL for (int k = 0; k < 4; k++) {
        in_pixels[k] = (quad *)((float *)(pixels + at[k]) + channel);
        in_planes[k] = (quad *)(row + (channel + k) * apart);
        q[k] = stores ? *in_pixels[k] : *in_planes[k];
    }
    transpose(q);
    UNROLL for (int k = 0; k < 4; k++) *(stores ? in_planes[k] : in_pixels[k]) = q[k];
}

/* Copy `channels` planes, the first of which is at `data`, into `pixels`, or store them back. */
MG_INLINE void move(pixel *pixels, const int64_t *at, float *data, const maps *p,
                    int64_t channels, int stores) {
    int64_t height = p->height, width = p->width, step = p->column_stride;
    int64_t apart = p->channel_stride;
    if (p->row_stride == width * step) width *= height, height = 1;
    int64_t in_squares = step == 1 && width >= 4 ? channels / 4 * 4 : 0;
    for (int64_t r = 0; r < height; r++, at += width) {
        float *row = data + r * p->row_stride;
        for (int64_t channel = 0; channel < in_squares; channel += 4) {
            for (int64_t i = 0; i < width - 4; i += 4)
                move_square(pixels, at + i, channel, row + i, apart, stores);
            move_square(pixels, at + width - 4, channel, row + width - 4, apart, stores);
        }
        for (int64_t i = 0; in_squares < channels && i < width; i++) {
            float *lanes = (float *)(pixels + at[i]), *first = row + i * step;
            if (apart == 1 && channels == CHANNELS) {
                *(pixel *)(stores ? first : lanes) = *(pixel *)(stores ? lanes : first);
                continue;
            }
            for (int64_t channel = in_squares; channel < channels; channel++) {
                if (stores) first[channel * apart] = lanes[channel];
                else lanes[channel] = first[channel * apart];
            }
        }
    }
}

OUT_OF_LINE void load(pixel *to, const int64_t *at, float *from, const maps *p, int64_t count) {
    move(to, at, from, p, count, 0);
}

OUT_OF_LINE void store(pixel *from, const int64_t *at, float *to, const maps *p, int64_t count) {
    move(from, at, to, p, count, 1);
}

/* What a task holds of its channels. The gradient of w is a long sum, so it adds up in doubles. */
typedef struct {
    pixel *x, *w, *y, *spread;
    double *long_sums;
    int adds; /* Whether y already has sums. */
} held;

/* Do `count` taps from `first` on. It is a constant, so that their weights stay in registers. */
MG_INLINE void some_taps(const depthwise *d, held h, int64_t positions, int64_t first, int count) {
    const int64_t *window_at = d->window_at;
    pixel w[9], *x[9];
    UNROLL for (int t = 0; t < count; t++) w[t] = h.w[first + t], x[t] = h.x + d->tap_at[first + t];
    if (d->is.wanted == Y) {
        for (int64_t i = 0; i < positions; i++) {
            pixel sum = {0};
            if (first || h.adds) sum = h.y[i];
            UNROLL for (int t = 0; t < count; t++) sum += w[t] * x[t][window_at[i]];
            h.y[i] = sum;
        }
    } else if (d->is.wanted == X) {
        for (int64_t i = 0; i < positions; i++) {
            pixel y = h.y[i];
            int64_t window = window_at[i];
            UNROLL for (int t = 0; t < count; t++) x[t][window] += w[t] * y;
        }
    } else {
        for (int64_t start = 0; start < positions; start += FEW_TERMS) {
            UNROLL for (int t = 0; t < count; t++) w[t] = (pixel){0};
            for (int64_t i = start; i < least(positions, start + FEW_TERMS); i++)
                UNROLL for (int t = 0; t < count; t++) w[t] += h.y[i] * x[t][window_at[i]];
            UNROLL for (int t = 0; t < count; t++) h.w[first + t] = w[t];
            const float *sums = (const float *)(h.w + first);
            double *long_sums = h.long_sums + first * CHANNELS;
            SIMD for (int i = 0; i < count * CHANNELS; i++) long_sums[i] += sums[i];
        }
    }
}

OUT_OF_LINE void all_taps(const depthwise *d, held h, int64_t positions) {
    int64_t tap = 0;
    for (; tap + 9 <= d->taps; tap += 9) some_taps(d, h, positions, tap, 9);
    for (; tap + 3 <= d->taps; tap += 3) some_taps(d, h, positions, tap, 3);
    for (; tap < d->taps; tap++) some_taps(d, h, positions, tap, 1);
}

/* Run all taps for each member of the groups, whose weights lie one after the other. */
static void all_members(const depthwise *d, held h, int64_t positions) {
    if (GROUP == 1) return all_taps(d, h, positions);
    pixel **operand = d->is.wanted == X ? &h.y : &h.x;
    const pixel *whole = *operand;
    *operand = h.spread;
    UNROLL for (int member = 0; member < GROUP; member++) {
        for (int64_t i = 0, count = d->is.wanted == X ? positions : d->padded; i < count; i++) {
#define LANE(lane) (lane / GROUP * GROUP + member)
            pixel p = whole[i];
            h.spread[i] = (pixel){p[LANE(0)], p[LANE(1)], p[LANE(2)], p[LANE(3)],
                                  p[LANE(4)], p[LANE(5)], p[LANE(6)], p[LANE(7)]};
        }
        all_taps(d, h, positions);
        h.w += d->taps, h.long_sums += d->taps * CHANNELS, h.adds = 1;
    }
}

/* The gradient of x goes from filters to channels, so in each group the two change places. */
static void transpose_groups(pixel *w, int64_t taps) {
    for (int64_t tap = 0; tap < taps; tap++)
        for (int lane = 0; lane < CHANNELS; lane++)
            for (int member = 0; member < lane % GROUP; member++) {
                float *here = (float *)(w + member * taps + tap) + lane;
                int partner = lane / GROUP * GROUP + member;
                float *there = (float *)(w + lane % GROUP * taps + tap) + partner;
                float kept = *here;
                *here = *there, *there = kept;
            }
}

/* Load or store the rows of x that are among the first `rows` of a band, which starts at `top`. */
static void move_x(const depthwise *d, pixel *band, float *x, int64_t top, int64_t rows,
                   int64_t channels) {
    maps part = d->is.x;
    int64_t first = most(top, 0);
    part.height = least(top + rows, part.height) - first;
    if (part.height <= 0) return;
    band += (first - top) * d->pitch, x += first * part.row_stride;
    (d->is.wanted == X ? store : load)(band, d->x_at, x, &part, channels);
}

/* `x` and `y` are the first of an image's planes that the task has. */
static void one_band(const depthwise *d, held h, float *x, float *y, int64_t band,
                     int64_t channels) {
    const depthwise_arguments *is = &d->is;
    int64_t advance = d->y_rows * is->stride.down; /* Rows of x, from one band to the next. */
    int64_t top = band * advance - is->pad.down;
    maps part = is->y;
    part.height = least(d->y_rows, part.height - band * d->y_rows);
    y += band * d->y_rows * part.row_stride;

    if (is->wanted == X) { /* Bands overlap, so one starts with the last sums of the one before. */
        int64_t kept = band ? d->padded - advance * d->pitch : 0;
        __builtin_memmove(h.x, h.x + d->padded - kept, kept * sizeof(pixel));
        __builtin_memset(h.x + kept, 0, (d->padded - kept) * sizeof(pixel));
    } else {
        int64_t has_padding = top < 0 || top + d->x_rows > is->x.height;
        if (d->bands > 1 && has_padding) __builtin_memset(h.x, 0, d->padded * sizeof(pixel));
        move_x(d, h.x, x, top, d->x_rows, channels);
    }
    if (is->wanted != Y) load(h.y, d->in_order, y, &part, channels);
    all_members(d, h, part.height * part.width);
    if (is->wanted == Y) store(h.y, d->in_order, y, &part, channels);
    int64_t finished = band + 1 < d->bands ? advance : d->x_rows;
    if (is->wanted == X) move_x(d, h.x, x, top, finished, channels);
}

static void some_planes(const void *context, int64_t task) {
    const depthwise *d = context;
    const depthwise_arguments *is = &d->is;
    int64_t channel = take_digit(&task, divide_up(is->channels, CHANNELS)) * CHANNELS;
    int64_t count = least(CHANNELS, is->channels - channel);
    int64_t weights = GROUP * d->taps, spread = GROUP > 1 ? most(d->padded, d->positions) : 0;
    size_t bytes = (d->padded + d->positions + spread + 3 * weights) * sizeof(pixel);
    held h = {.x = d->call->runtime->scratch(d->call, 0, bytes)};
    if (!h.x) return;
    __builtin_memset(h.x, 0, bytes);
    h.y = h.x + d->padded, h.spread = h.y + d->positions, h.w = h.spread + spread;
    h.long_sums = (double *)(h.w + weights);

    char *const *data = d->call->data;
    float *w = (float *)data[is->w.operand] + channel * is->w.channel_stride;
    for (int member = 0; is->wanted != W && member < GROUP; member++)
        load(h.w + member * d->taps, d->in_order, w + member * is->w.image_stride, &is->w, count);
    if (is->wanted == X) transpose_groups(h.w, d->taps);
    int64_t end = least(is->batch * d->bands, (task + 1) * d->in_a_task);
    for (int64_t i = task * d->in_a_task; i < end; i++) {
        float *x = (float *)data[is->x.operand], *y = (float *)data[is->y.operand];
        x += i / d->bands * is->x.image_stride + channel * is->x.channel_stride;
        y += i / d->bands * is->y.image_stride + channel * is->y.channel_stride;
        one_band(d, h, x, y, i % d->bands, count);
    }
    if (is->wanted != W) return;
    for (int64_t i = 0; i < weights * CHANNELS; i++) ((float *)h.w)[i] = h.long_sums[i];
    for (int member = 0; member < GROUP; member++)
        store(h.w + member * d->taps, d->in_order, w + member * is->w.image_stride, &is->w, count);
}

/* List the offsets of the points of a grid, and return where the list ends. */
static int64_t *list_grid(int64_t *at, int64_t rows, int64_t columns, int64_t start, int64_t pitch,
                          distances apart) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            *at++ = start + row * apart.down * pitch + column * apart.across;
    return at;
}

/* A band fits in the cache, but is high enough for its overlap with the next to cost little. */
static void cut_into_bands(depthwise *d) {
    const depthwise_arguments *is = &d->is;
    int64_t stride = is->stride.down, reach = (is->w.height - 1) * is->dilate.down;
    d->pitch = is->x.width + 2 * is->pad.across;
    int64_t rows = divide_up(most(BAND_PIXELS / d->pitch, 4 * reach + 1), stride);
    d->bands = divide_up(is->y.height, rows);
    d->y_rows = divide_up(is->y.height, d->bands);
    d->x_rows = least(d->y_rows * stride + reach, is->x.height + 2 * is->pad.down);
    d->padded = d->x_rows * d->pitch, d->positions = d->y_rows * is->y.width;
}

void step(const mg_call *call) {
    depthwise d = {.call = call, .is = *(const depthwise_arguments *)call->args};
    const depthwise_arguments *is = &d.is;
    d.taps = is->w.height * is->w.width;
    cut_into_bands(&d);

    int64_t listed = d.padded + d.positions + d.taps + most(d.positions, d.taps);
    if (!(d.x_at = call->runtime->scratch(call, 1, listed * sizeof(int64_t)))) return;
    distances adjacent = {1, 1};
    d.window_at = list_grid(d.x_at, d.x_rows, is->x.width, is->pad.across, d.pitch, adjacent);
    d.tap_at = list_grid(d.window_at, d.y_rows, is->y.width, 0, d.pitch, is->stride);
    d.in_order = list_grid(d.tap_at, is->w.height, is->w.width, 0, d.pitch, is->dilate);
    for (int64_t i = 0; i < most(d.positions, d.taps); i++) d.in_order[i] = i;

    int64_t blocks = divide_up(is->channels, CHANNELS), bands = is->batch * d.bands;
    double per_band = 3.0 * d.padded + (double)d.positions * (3 + GROUP * d.taps);
    int64_t wanted = tasks_for(call, per_band * bands * blocks);
    d.in_a_task = divide_up(bands, divide_up(wanted, blocks));
    /* Bands that add to the same sums belong to one task. */
    if (is->wanted == X) d.in_a_task = round_up(d.in_a_task, d.bands);
    if (is->wanted == W) d.in_a_task = bands;
    int64_t tasks = blocks * divide_up(bands, d.in_a_task);
    if (wanted > 1) call->runtime->parallel(tasks, some_planes, &d);
    else for (int64_t task = 0; task < tasks; task++) some_planes(&d, task);
}
