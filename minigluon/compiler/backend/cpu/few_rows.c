/* c = a b, where a has a few rows and each column of b is one run: some tokens through a dense
   layer. Reading b takes most of the time, so it is read once, in order, in its own format. */
#include "contract.h"
#include "dots.h"

enum { LISTED = 256 };

typedef struct {
    const mg_call *call;
    few_rows_arguments is;
    matrix a, b, c;
    int64_t columns; /* Of a task. */
} product;

static void multiply_columns(const void *context, int64_t task) {
    const product *p = context;
    const int64_t m = p->is.m, k = p->is.k;
    int64_t first = take_digit(&task, divide_up(p->is.n, p->columns)) * p->columns;
    int64_t end = least(p->is.n, first + p->columns);
    const void *a = element_at(A_FORMAT, p->a.data, offset_of(p->a.batch, task));
    const void *b = element_at(B_FORMAT, p->b.data, offset_of(p->b.batch, task));
    stored *c = p->c.data + offset_of(p->c.batch, task), *c_rows[m];

    number *x = p->call->runtime->scratch(p->call, 0, m * k * sizeof *x);
    if (!x) return;
    for (int64_t i = 0; i < m; i++) {
        const void *row = element_at(A_FORMAT, a, offset_of(p->a.rows, i));
        load_numbers(x + i * k, A_FORMAT, row, p->a.columns->factors[0].stride, k);
        c_rows[i] = c + offset_of(p->c.rows, i);
    }

    for (; first < end; first += LISTED) {
        int64_t count = least(LISTED, end - first);
        place b_columns[LISTED], c_columns[LISTED];
        list_places(b_columns, p->b.columns, first, count, round_up(count, LINES));
        list_places(c_columns, p->c.columns, first, count, 0);
        /* Lines that are far apart make four long streams, which memory serves fastest. */
        int64_t apart = divide_up(count, LINES);
        for (int64_t j = 0; j < apart; j++) {
            const void *lines[LINES];
            for (int line = 0; line < LINES; line++)
                lines[line] = element_at(B_FORMAT, b, b_columns[j + line * apart].offset);
            quad totals[m];
            dot_lines(B_FORMAT, totals, x, m, k, lines);
            for (int64_t i = 0; i < m; i++)
                for (int line = 0; line < LINES && j + line * apart < count; line++)
                    c_rows[i][c_columns[j + line * apart].offset] = STORE(totals[i][line]);
        }
    }
}

void step(const mg_call *call) {
    product p = {.call = call, .is = *(const few_rows_arguments *)call->args};
    p.a = matrix_of(call, p.is.swapped, p.is.a);
    p.b = matrix_of(call, !p.is.swapped, p.is.b);
    p.c = matrix_of(call, 2, p.is.c);
    int64_t wanted = tasks_for(call, (double)p.is.batch * p.is.m * p.is.n * p.is.k / LANES);
    p.columns = round_up(divide_up(p.is.n, divide_up(wanted, p.is.batch)), LINES);
    call->runtime->parallel(p.is.batch * divide_up(p.is.n, p.columns), multiply_columns, &p);
}
