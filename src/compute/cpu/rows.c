/* Operations that treat rows, or stretches of a flat array, one by one. */
#include "compute/cpu/cpu.h"

#define SPAN(name)                                                                                 \
    static void name(const void *context, int64_t begin, int64_t end,                              \
                     int thread __attribute__((unused)))

/* Sums across rows are cut into a fixed number of parts, whatever the number of threads. */
enum { PARTS = 32, SQUARES_STEP = 1024 };

static float *optional_row(esp_mat m, int64_t row, int64_t col) {
    return m.data ? esp_row(m, row) + col : NULL;
}

typedef struct {
    const esp_kernels *k;
    esp_mat y, x;
    const int32_t *rows;
    float scale;
} move_job;

SPAN(zero_rows) {
    const esp_mat *y = context;
    for (int64_t r = begin; r < end; r++) memset(esp_row(*y, r), 0, sizeof(float) * y->cols);
}

static void zero(esp_device *dev, esp_mat y) {
    esp_cpu_split(esp_cpu_of(dev), y.rows, y.cols / 4, zero_rows, &y);
}

SPAN(gather_rows) {
    const move_job *j = context;
    for (int64_t r = begin; r < end; r++)
        memcpy(esp_row(j->y, r), esp_row(j->x, j->rows ? j->rows[r] : r),
               sizeof(float) * j->y.cols);
}

static void gather(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows) {
    esp_cpu_split(esp_cpu_of(dev), y.rows, y.cols, gather_rows, &(move_job){NULL, y, x, rows});
}

SPAN(scatter_rows) {
    const move_job *j = context;
    j->k->send(j->y, esp_mat_rows(j->x, begin, end - begin), j->rows + begin);
}

static void scatter(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows) {
    move_job job = {esp_cpu_of(dev)->kernels, y, x, rows};
    esp_cpu_split(esp_cpu_of(dev), x.rows, x.cols, scatter_rows, &job);
}

/* Threads take columns, since rows may collide. With no `rows`, all go to row 0. */
SPAN(scatter_panels) {
    const move_job *j = context;
    int64_t col = begin * ESP_PANEL, cols = ESP_MIN(end * ESP_PANEL, j->x.cols) - col;
    for (int64_t r = 0; r < j->x.rows; r++)
        j->k->axpy(esp_row(j->y, j->rows ? j->rows[r] : 0) + col, esp_row(j->x, r) + col, j->scale,
                   cols);
}

static void scatter_add(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows, float scale) {
    move_job job = {esp_cpu_of(dev)->kernels, y, x, rows, scale};
    esp_cpu_split(esp_cpu_of(dev), esp_ceil_div(x.cols, ESP_PANEL), x.rows, scatter_panels, &job);
}

static void sum_rows(esp_device *dev, esp_mat dbias, esp_mat dy) {
    scatter_add(dev, dbias, dy, NULL, 1);
}

typedef struct {
    const esp_kernels *k;
    const esp_norm *norm;
    esp_mat out, x, dy, base;
    esp_mat dgain, dbias; /* a row for each part */
} norm_job;

SPAN(norm_rows) {
    const norm_job *j = context;
    for (int64_t r = begin; r < end; r++)
        for (int64_t c = 0; c < j->x.cols; c += j->norm->gain.cols)
            j->k->norm(esp_row(j->out, r) + c, esp_row(j->x, r) + c, j->norm);
}

static void normalise(esp_device *dev, esp_mat y, esp_mat x, const esp_norm *norm) {
    norm_job job = {esp_cpu_of(dev)->kernels, norm, y, x};
    esp_cpu_split(esp_cpu_of(dev), x.rows, x.cols, norm_rows, &job);
}

SPAN(norm_backward_parts) {
    const norm_job *j = context;
    for (int64_t part = begin; part < end; part++)
        for (int64_t r = j->x.rows * part / PARTS; r < j->x.rows * (part + 1) / PARTS; r++)
            for (int64_t c = 0; c < j->x.cols; c += j->norm->gain.cols)
                j->k->norm_backward(esp_row(j->out, r) + c, optional_row(j->dgain, part, 0),
                                    optional_row(j->dbias, part, 0), esp_row(j->dy, r) + c,
                                    esp_row(j->x, r) + c, j->norm, optional_row(j->base, r, c));
}

static void norm_backward(esp_device *dev, esp_mat dx, esp_mat dgain, esp_mat dbias, esp_mat dy,
                          esp_mat x, const esp_norm *norm, esp_mat base) {
    esp_cpu *cpu = esp_cpu_of(dev);
    norm_job job = {cpu->kernels, norm, dx, x, dy, base};
    if (dgain.data || dbias.data) {
        int64_t n = norm->gain.cols;
        esp_mat sums = esp_matrix(esp_cpu_shared(cpu, sizeof(float) * PARTS * 2 * n), PARTS, 2 * n);
        if (!sums.data) return;
        ESP_OP(dev, zero, sums);
        if (dgain.data) job.dgain = esp_mat_cols(sums, 0, n);
        if (dbias.data) job.dbias = esp_mat_cols(sums, n, n);
    }
    esp_cpu_split(cpu, PARTS, x.rows * x.cols / PARTS, norm_backward_parts, &job);
    if (dgain.data) sum_rows(dev, dgain, job.dgain);
    if (dbias.data) sum_rows(dev, dbias, job.dbias);
}

typedef struct {
    const esp_kernels *k;
    esp_mat x, angles;
    float direction;
} rotate_job;

SPAN(rotate_rows) {
    const rotate_job *j = context;
    for (int64_t r = begin; r < end; r++)
        for (int64_t c = 0; c < j->x.cols; c += j->angles.cols)
            j->k->rotate(esp_row(j->x, r) + c, esp_row(j->angles, r), j->angles.cols / 2,
                         j->direction);
}

static void rotate(esp_device *dev, esp_mat x, esp_mat angles, bool backward) {
    rotate_job job = {esp_cpu_of(dev)->kernels, x, angles, backward ? -1.0F : 1.0F};
    esp_cpu_split(esp_cpu_of(dev), x.rows, x.cols, rotate_rows, &job);
}

typedef struct {
    const esp_kernels *k;
    esp_mat y, x, up;
    esp_activation f;
} activate_job;

SPAN(activate_rows) {
    const activate_job *j = context;
    for (int64_t r = begin; r < end; r++)
        j->k->activate(esp_row(j->y, r), esp_row(j->x, r), optional_row(j->up, r, 0), j->f,
                       j->x.cols);
}

SPAN(activate_backward_rows) {
    const activate_job *j = context;
    for (int64_t r = begin; r < end; r++)
        j->k->activate_backward(esp_row(j->x, r), optional_row(j->up, r, 0), esp_row(j->y, r), j->f,
                                j->x.cols);
}

static void activate(esp_device *dev, esp_mat y, esp_mat x, esp_mat up, esp_activation f) {
    activate_job job = {esp_cpu_of(dev)->kernels, y, x, up, f};
    esp_cpu_split(esp_cpu_of(dev), x.rows, 2 * x.cols, activate_rows, &job);
}

static void activate_backward(esp_device *dev, esp_mat x, esp_mat up, esp_mat dy,
                              esp_activation f) {
    activate_job job = {esp_cpu_of(dev)->kernels, dy, x, up, f};
    esp_cpu_split(esp_cpu_of(dev), x.rows, 2 * x.cols, activate_backward_rows, &job);
}

typedef struct {
    const esp_kernels *k;
    esp_mat x;
    double *sums; /* of each part */
} squares_job;

SPAN(square_parts) {
    const squares_job *j = context;
    const float *x = j->x.data;
    for (int64_t part = begin; part < end; part++) {
        int64_t stop = j->x.cols * (part + 1) / PARTS;
        double sum = 0;
        for (int64_t i = j->x.cols * part / PARTS; i < stop; i += SQUARES_STEP)
            sum += j->k->dot(x + i, x + i, ESP_MIN(SQUARES_STEP, stop - i));
        j->sums[part] = sum;
    }
}

static double sum_squares(esp_device *dev, esp_mat x) {
    double sums[PARTS] = {0}, total = 0;
    squares_job job = {esp_cpu_of(dev)->kernels, x, sums};
    esp_cpu_split(esp_cpu_of(dev), PARTS, x.cols / PARTS, square_parts, &job);
    for (int part = 0; part < PARTS; part++) total += sums[part];
    return total;
}

typedef struct {
    const esp_kernels *k;
    float *p, *m, *v, *g;
    const esp_adamw_step *step;
} adamw_job;

SPAN(adamw_values) {
    const adamw_job *j = context;
    j->k->adamw(j->p + begin, j->m + begin, j->v + begin, j->g + begin, j->step, end - begin);
}

static void adamw(esp_device *dev, esp_mat p, esp_mat m, esp_mat v, esp_mat g,
                  const esp_adamw_step *step) {
    adamw_job job = {esp_cpu_of(dev)->kernels, p.data, m.data, v.data, g.data, step};
    esp_cpu_split(esp_cpu_of(dev), p.cols, 1, adamw_values, &job);
}

void esp_cpu_row_ops(esp_ops *ops) {
    ops->zero = zero;
    ops->gather = gather;
    ops->scatter = scatter;
    ops->scatter_add = scatter_add;
    ops->sum_rows = sum_rows;
    ops->norm = normalise;
    ops->norm_backward = norm_backward;
    ops->rotate = rotate;
    ops->activate = activate;
    ops->activate_backward = activate_backward;
    ops->sum_squares = sum_squares;
    ops->adamw = adamw;
}
