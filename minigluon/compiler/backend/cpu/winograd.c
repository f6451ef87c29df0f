/* A product whose a holds windows of 3 by 3, by Winograd's F(2 x 2, 3 x 3): 16 multiplications give
   a tile of 2 by 2 results, in place of 36.

   A tile's 4 by 4 pixels and a filter's 3 by 3 taps are each transformed into 16 points. At each
   point, the sum over channels is a plain product. A last transform turns the points into results.
   The weights' gradient takes the same way back, and sums over tiles.

   Vectors lie along channels or filters.

   The transforms mix a tile's pixels, and count on them to cancel. So a product is done in the usual
   way instead if it does not come out finite, if a tap is zero and must hide its pixel altogether,
   or if a tap's gradient is so small beside the points that their rounding would show in it. */
#include "matmul.h"

enum { POINTS = 16, BLOCK = 64 }; /* Channels and filters go a block at a time. */
enum { FEW_CHANNELS = 16 };       /* Their taps fit into the first cache. */
enum { MOST_CANCELLATION = 16 };  /* As a rule, taps and points are of one size. */
enum { MOST_TILES = 48, MOST_IN_RUN = 16, RUN_PIXELS = 4 * (2 * MOST_IN_RUN + 2) };
/* The room for one point of some tiles, and of some weights. The 16 spreads it over the cache. */
enum { TILES_PITCH = MOST_TILES * BLOCK + 16, SQUARE_PITCH = BLOCK * BLOCK + 16 };

typedef struct {
    int has_zero;
    _Alignas(64) number points[]; /* [block of filters][point][channel][filter] */
} taps_as_points;

typedef struct {
    product p;
    winograd_arguments is;
    const axis *images, *channels;
    int64_t tiles, filters; /* A task's share of a forward product. */
    taps_as_points *taps;
    int has_memo;
    int *unsuited;
} convolution;

typedef struct {
    int from, to;
    number by[4][4];
} transform;

static const transform PIXELS = {4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
static const transform TAPS = {3, 4, {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}}};
static const transform RESULTS = {4, 2, {{1, 1, 1, 0}, {0, 1, -1, -1}}};
/* Their transposes carry gradients back. */
static const transform TAPS_BACK = {4, 3, {{1, .5, .5, 0}, {0, .5, -.5, 0}, {0, .5, .5, 1}}};
static const transform RESULTS_BACK = {2, 4, {{1, 0}, {1, 1}, {1, -1}, {0, -1}}};

/* The table is constant, so once this is unrolled only additions and halvings are left. */
MG_INLINE vector combine(const transform *t, int row, const vector *terms) {
    vector sum = -(vector){0};
    UNROLL for (int i = 0; i < 4; i++)
        if (i < t->from && t->by[row][i]) sum += t->by[row][i] * terms[i];
    return sum;
}

/* A square of vectors in memory. */
typedef struct {
    number *start;
    int64_t down, across;
} square;

/* Transform `count` squares that lie side by side, along both axes. Return NaN in some lane if a
   result is not finite. */
MG_INLINE vector apply(const transform *t, square from, square to, int64_t count) {
    vector zero = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        vector terms[4], half[4][4];
        UNROLL for (int x = 0; x < t->from; x++) {
            UNROLL for (int y = 0; y < t->from; y++)
                terms[y] = *(vector *)(from.start + y * from.down + x * from.across + at);
            UNROLL for (int y = 0; y < t->to; y++) half[y][x] = combine(t, y, terms);
        }
        UNROLL for (int y = 0; y < t->to; y++) UNROLL for (int x = 0; x < t->to; x++) {
            vector result = combine(t, x, half[y]);
            *(vector *)(to.start + y * to.down + x * to.across + at) = result;
            zero += result - result;
        }
    }
    return zero;
}

MG_INLINE square points_at(number *start, int64_t pitch) {
    return (square){start, 4 * pitch, pitch};
}

static void give_up(const convolution *c) { __atomic_store_n(c->unsuited, 1, __ATOMIC_RELAXED); }

static void note_nan(const convolution *c, vector zero) {
    for (int lane = 0; lane < LANES; lane++)
        if (zero[lane] != 0) give_up(c);
}

/* Add up the sizes of `count` numbers in each of some rows. */
OUT_OF_LINE number size_of(const number *first, int64_t rows, int64_t pitch, int64_t count) {
    number total = 0;
    for (int64_t row = 0; row < rows; row++, first += pitch) {
        _Pragma("omp simd reduction(+ : total)") for (int64_t i = 0; i < count; i++)
            total += first[i] < 0 ? -first[i] : first[i];
    }
    return total;
}

/* Tiles side by side in one image. The first one's corner is at y and x. */
typedef struct {
    int64_t image, y, x, tiles;
} run;

static run run_at(const winograd_arguments *is, int64_t tile, int64_t end) {
    int64_t across = divide_up(is->width, 2), most = least(end - tile, MOST_IN_RUN);
    int64_t x = take_digit(&tile, across), y = take_digit(&tile, divide_up(is->height, 2));
    return (run){tile, 2 * y, 2 * x, least(most, across - x)};
}

/* Return the number of the first result in row y of a run. */
static int64_t position_of(const winograd_arguments *is, run r, int y) {
    return (r.image * is->height + r.y + y) * is->width + r.x;
}

/* List row y of a run's results along `positions`. Return how many lie inside the image. */
static int64_t list_results(place *places, const axis *positions, const winograd_arguments *is,
                            run r, int y) {
    int64_t count = r.y + y < is->height ? least(2 * r.tiles, is->width - r.x) : 0;
    list_places(places, positions, position_of(is, r, y), count, 0);
    return count;
}

/* Write the points of tiles `first` to `end`, for one block of channels. */
OUT_OF_LINE void transform_pixels(const convolution *c, number *points, number *pixels,
                                  int64_t first, int64_t end, int64_t channel) {
    const winograd_arguments *is = &c->is;
    int64_t count = least(BLOCK, is->channels - channel), padded = round_up(count, PADDING);
    place lines[BLOCK], steps[RUN_PIXELS];
    list_places(lines, c->channels, channel, count, padded);
    for (run r; first < end; first += r.tiles) {
        r = run_at(is, first, end);
        /* Where a tile overhangs, the last pixel is read again. No real result depends on it. */
        int64_t width = 2 * r.tiles + 2, next = 0, neighbours = 0;
        for (int64_t y = 3; y >= 0; y--)
            for (int64_t x = width - 1; x >= 0; x--) {
                int64_t offset = least(r.y + y, is->height + 1) * is->row_stride +
                                 least(r.x + x, is->width + 1) * is->column_stride;
                neighbours = offset + 1 == next ? neighbours + 1 : 1;
                steps[y * width + x] = (place){next = offset, neighbours};
            }
        const stored *image = c->p.a.data + offset_of(c->images, r.image);
        pack(pixels, BLOCK, image, lines, padded, steps, 4 * width);
        for (int64_t i = 0; i < r.tiles; i++, points += BLOCK)
            apply(&PIXELS, (square){pixels + 2 * i * BLOCK, width * BLOCK, BLOCK},
                  points_at(points, TILES_PITCH), padded);
    }
}

/* sums[row][column] is, or gains, the sum over t's steps of a[row * a_pitch] b[column]. */
OUT_OF_LINE void multiply_point(tile_rows *t, int64_t rows, const number *a, int64_t a_pitch,
                                const number *b, int64_t columns, number *sums) {
    t->pitch = BLOCK, t->panel_pitch = 1;
    for (int64_t top = 0, count; top < rows; top += count) {
        count = tile_height(rows - top);
        for (int64_t r = 0; r < ROWS; r++) {
            int64_t row = top + least(r, count - 1);
            t->a[r] = a + row * a_pitch, t->sums[r] = sums + row * BLOCK;
        }
        multiply_rows(t, count, b, columns, NULL);
    }
}

/* Store a block of results at `rows` and `columns` in c. As a rule, c has it transposed. */
OUT_OF_LINE void store_block(const matrix *c, number *block, const place *rows, int64_t count,
                             const place *columns, int64_t width) {
    int64_t done = 0, pitch = c->columns->factors[0].stride;
    if (!CONVERTS && count && rows[0].run >= count && c->columns->count == 1 && width % 4 == 0) {
        done = count / 4 * 4;
        for (int64_t j = 0; j < width; j += 4)
            for (int64_t i = 0; i < done; i += 4) {
                const quad *from = (const quad *)(block + i * BLOCK + j);
                store_transposed((number *)c->data + columns[j].offset + rows[0].offset + i, pitch,
                                 from[0], from[BLOCK / 4], from[BLOCK / 2], from[3 * BLOCK / 4]);
            }
    }
    number *result[count + 1], *sums[count + 1];
    for (int64_t i = done; i < count; i++)
        result[i] = (number *)(c->data + rows[i].offset), sums[i] = block + i * BLOCK;
    if (done < count) store_rows(result + done, sums + done, count - done, columns, 0, width);
}

static void transform_taps(const void *context, int64_t task) {
    const convolution *c = context;
    const matrix *b = &c->p.b;
    int64_t all = c->is.channels;
    int64_t channel = take_digit(&task, divide_up(all, FEW_CHANNELS)) * FEW_CHANNELS;
    int64_t channels = least(FEW_CHANNELS, all - channel);
    int64_t filters = least(BLOCK, c->p.is.n - task * BLOCK), padded = round_up(filters, PADDING);
    _Alignas(64) number taps[9 * FEW_CHANNELS * BLOCK];
    place lines[BLOCK], steps[9 * FEW_CHANNELS];
    list_places(lines, b->columns, task * BLOCK, filters, padded);
    list_places(steps, b->rows, 9 * channel, 9 * channels, 0);
    pack(taps, BLOCK, b->data, lines, padded, steps, 9 * channels);
    int has_zero = 0;
    for (int64_t tap = 0; tap < 9 * channels; tap++) {
        _Pragma("omp simd reduction(| : has_zero)") for (int64_t i = 0; i < filters; i++)
            has_zero |= taps[tap * BLOCK + i] == 0;
    }
    if (has_zero) __atomic_store_n(&c->taps->has_zero, 1, __ATOMIC_RELAXED);
    int64_t pitch = (all + 1) * BLOCK;
    number *points = c->taps->points + task * POINTS * pitch + channel * BLOCK;
    for (int64_t i = 0; i < channels; i++)
        apply(&TAPS, (square){taps + 9 * i * BLOCK, 3 * BLOCK, BLOCK},
              points_at(points + i * BLOCK, pitch), padded);
}

static void convolve_tiles(const void *context, int64_t task) {
    const convolution *c = context;
    const winograd_arguments *is = &c->is;
    int64_t first = take_digit(&task, divide_up(is->tiles, c->tiles)) * c->tiles;
    int64_t end = least(is->tiles, first + c->tiles), blocks = divide_up(is->channels, BLOCK);
    int64_t room = RUN_PIXELS * BLOCK + (1 + blocks) * POINTS * TILES_PITCH;
    size_t bytes = room * sizeof(number) + is->channels * sizeof(place);
    number *pixels = c->p.call->runtime->scratch(c->p.call, 0, bytes);
    if (!pixels) return;
    place *steps = (place *)(pixels + room); /* From channel to channel, among the points. */
    for (int64_t i = 0; i < is->channels; i++)
        steps[i].offset = i / BLOCK * POINTS * TILES_PITCH + i % BLOCK;
    number *sums = pixels + RUN_PIXELS * BLOCK, *points = sums + POINTS * TILES_PITCH;
    for (int64_t i = 0; i < blocks; i++)
        transform_pixels(c, points + i * POINTS * TILES_PITCH, pixels, first, end, i * BLOCK);

    tile_rows t = {.steps = steps, .depth = is->channels};
    int64_t last = least(c->p.is.n, (task + 1) * c->filters), pitch = (is->channels + 1) * BLOCK;
    vector zero = {0};
    for (int64_t filter = task * c->filters; filter < last; filter += BLOCK) {
        int64_t filters = least(BLOCK, last - filter), padded = round_up(filters, LANES);
        const number *weights = c->taps->points + filter / BLOCK * POINTS * pitch;
        for (int point = 0; point < POINTS; point++, weights += pitch) {
            if (c->has_memo) fetch_meanwhile(&t, weights + pitch, end - first, BLOCK);
            multiply_point(&t, end - first, points + point * TILES_PITCH, BLOCK, weights, padded,
                           sums + point * TILES_PITCH);
        }
        place columns[BLOCK], rows[2 * MOST_IN_RUN];
        list_places(columns, c->p.c.columns, filter, filters, 0);
        run r;
        for (int64_t tile = first; tile < end; tile += r.tiles) {
            r = run_at(is, tile, end);
            int64_t down = 2 * r.tiles * BLOCK;
            for (int64_t i = 0; i < r.tiles; i++)
                zero += apply(&RESULTS, points_at(sums + (tile - first + i) * BLOCK, TILES_PITCH),
                              (square){pixels + 2 * i * BLOCK, down, BLOCK}, padded);
            for (int y = 0; y < 2; y++) {
                int64_t count = list_results(rows, c->p.c.rows, is, r, y);
                number *results = pixels + y * down;
                if (!c->p.epilogue)
                    store_block(&c->p.c, results, rows, count, columns, filters);
                else if (count)
                    run_epilogue(&c->p, (mg_block){(float *)results, BLOCK, position_of(is, r, y),
                                                   count, filter, filter + filters});
            }
        }
    }
    note_nan(c, zero);
}

/* Get the taps' points from a memo, or else make them. Return 0 if there is no memory. */
static int find_points_of_taps(convolution *c) {
    const mg_runtime *runtime = c->p.call->runtime;
    int64_t channels = c->is.channels, blocks = divide_up(c->p.is.n, BLOCK);
    mg_recipe recipe = {.contents = (void **)&c->taps, .fill = transform_taps, .context = c};
    recipe.tasks = blocks * divide_up(channels, FEW_CHANNELS);
    recipe.bytes = sizeof *c->taps + blocks * POINTS * (channels + 1) * BLOCK * sizeof(number);
    c->taps = is_converted(B_FORMAT) ? NULL : recall_of(&c->p, POINTS, recipe);
    if (c->taps) return c->has_memo = 1;
    if (!(c->taps = runtime->scratch(c->p.call, 1, recipe.bytes))) return 0;
    c->taps->has_zero = 0;
    runtime->parallel(recipe.tasks, transform_taps, c);
    return 1;
}

static void convolve(convolution *c) {
    const mg_call *call = c->p.call;
    int64_t blocks = divide_up(c->p.is.n, BLOCK);
    /* A cut between filters transforms the pixels twice, so it is only for idle threads. */
    int64_t threads = call->runtime->threads, down = divide_up(c->is.tiles, MOST_TILES), across = 1;
    while (across < blocks && down * across < 4 * threads && down * across % threads) across++;
    c->tiles = least(MOST_TILES, round_up(divide_up(c->is.tiles, down), ROWS));
    c->filters = divide_up(blocks, across) * BLOCK;
    call->runtime->parallel(divide_up(c->is.tiles, c->tiles) * divide_up(c->p.is.n, c->filters),
                            convolve_tiles, c);
}

/* Write the points of the results' gradient, for tiles `first` to `end` and a block of filters. */
static void transform_gradient(const convolution *c, number *points, number *pixels, int64_t first,
                               int64_t end, const place *filters, int64_t padded) {
    place steps[2 * MOST_IN_RUN];
    for (run r; first < end; first += r.tiles) {
        r = run_at(&c->is, first, end);
        int64_t down = 2 * r.tiles * BLOCK;
        for (int y = 0; y < 2; y++) {
            int64_t count = list_results(steps, c->p.b.rows, &c->is, r, y);
            number *row = pixels + y * down;
            pack(row, BLOCK, c->p.b.data, filters, padded, steps, count);
            __builtin_memset(row + count * BLOCK, 0, (down - count * BLOCK) * sizeof(number));
        }
        for (int64_t i = 0; i < r.tiles; i++, points += BLOCK)
            apply(&RESULTS_BACK, (square){pixels + 2 * i * BLOCK, down, BLOCK},
                  points_at(points, TILES_PITCH), padded);
    }
}

/* Sum one part of the tiles, for a block of channels and a block of filters. */
static void sum_over_tiles(const void *context, int64_t task) {
    const convolution *c = context;
    const product *p = &c->p;
    int64_t channel = take_digit(&task, divide_up(c->is.channels, BLOCK)) * BLOCK;
    int64_t filter = take_digit(&task, divide_up(p->is.n, BLOCK)) * BLOCK;
    int64_t start = c->is.tiles * task / p->is.parts, stop = c->is.tiles * (task + 1) / p->is.parts;
    int64_t channels = least(BLOCK, c->is.channels - channel);
    int64_t filters = least(BLOCK, p->is.n - filter), padded = round_up(filters, PADDING);
    int64_t room = RUN_PIXELS * BLOCK + POINTS * (2 * TILES_PITCH + SQUARE_PITCH);
    number *pixels = p->call->runtime->scratch(p->call, 0, room * sizeof(number));
    if (!pixels) return;
    number *points = pixels + RUN_PIXELS * BLOCK, *gradient = points + POINTS * TILES_PITCH;
    number *sums = gradient + POINTS * TILES_PITCH;

    place lines[BLOCK], steps[MOST_TILES];
    list_places(lines, p->b.columns, filter, filters, padded);
    for (int64_t i = 0; i < MOST_TILES; i++) steps[i].offset = i * BLOCK;
    for (int64_t first = start; first < stop; first += MOST_TILES) {
        int64_t end = least(stop, first + MOST_TILES);
        transform_pixels(c, points, pixels, first, end, channel);
        transform_gradient(c, gradient, pixels, first, end, lines, padded);
        tile_rows t = {.steps = steps, .depth = end - first, .adds = first > start};
        for (int point = 0; point < POINTS; point++)
            multiply_point(&t, channels, points + point * TILES_PITCH, 1,
                           gradient + point * TILES_PITCH, padded, sums + point * SQUARE_PITCH);
    }

    int64_t pitch = p->partial ? round_up(p->is.n, COLUMNS) : BLOCK;
    number *taps = points; /* They are no longer needed. */
    if (p->partial) taps = p->partial + (task * p->is.m + 9 * channel) * pitch + filter;
    vector zero = {0};
    for (int64_t i = 0; i < channels; i++)
        zero += apply(&TAPS_BACK, points_at(sums + i * BLOCK, SQUARE_PITCH),
                      (square){taps + 9 * i * pitch, 3 * pitch, pitch}, padded);
    note_nan(c, zero);
    number of_points = 0;
    for (int point = 0; point < POINTS; point++)
        of_points += size_of(sums + point * SQUARE_PITCH, channels, BLOCK, filters) / POINTS;
    for (int tap = 0; tap < 9; tap++)
        if (MOST_CANCELLATION * size_of(taps + tap * pitch, channels, 9 * pitch, filters) < of_points)
            give_up(c);
    if (p->partial) return;
    list_places(lines, p->c.columns, filter, filters, 0);
    for (int64_t i = 0; i < 9 * channels; i += MOST_TILES) {
        int64_t count = least(MOST_TILES, 9 * channels - i);
        list_places(steps, p->c.rows, 9 * channel + i, count, 0);
        store_block(&p->c, taps + i * BLOCK, steps, count, lines, filters);
    }
}

void step(const mg_call *call) {
    const winograd_arguments *is = (const winograd_arguments *)call->args;
    int unsuited = 0;
    convolution c = {.p = product_of(call, &is->product), .is = *is, .unsuited = &unsuited};
    c.images = axis_of(call, is->image_axis);
    c.channels = axis_of(call, is->channel_axis);
    if (c.is.of_weights) {
        if (!find_room_for_parts(&c.p)) return;
        int64_t blocks = divide_up(c.is.channels, BLOCK) * divide_up(c.p.is.n, BLOCK);
        call->runtime->parallel(blocks * c.p.is.parts, sum_over_tiles, &c);
        add_any_parts(&c.p);
    } else {
        if (!find_points_of_taps(&c)) return;
        take_epilogue(&c.p);
        if (c.taps->has_zero) give_up(&c);
        else convolve(&c);
        if (c.has_memo) call->runtime->put_back(c.taps);
    }
    if (unsuited) multiply_blocks(&c.p);
}
