#include "data/parquet/parquet.h"

#include "base/json.h"
#include "base/json_values.h"
#include "data/parquet/column.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define MAGIC ESP_STR("PAR1")
#define ENCRYPTED_MAGIC ESP_STR("PARE")

/* The fields of the footer, and of a row group. */
enum { SCHEMA = 2, FILE_ROWS, ROW_GROUPS, ENCRYPTION = 8 };
enum { CHUNKS = 1, GROUP_ROWS = 3 };

enum { GREATEST_RATIO = 10000, ALWAYS_ALLOWED = 128 << 20, ROW_COST = 32 /* of its index */ };

typedef struct {
    const char *name;
    esp_str file;
    esp_parquet_room room;
    esp_parquet_schema schema;
    esp_parquet_column *columns;
    esp_buf line;
    uint64_t rows; /* finished */
    double spare;  /* bytes that the rows may yet take */
    esp_parquet_sink *sink;
    void *context;
} reader;

bool esp_is_parquet(esp_str file) {
    return esp_str_starts(file, MAGIC) || esp_str_starts(file, ENCRYPTED_MAGIC);
}

/* As Python writes it: a whole value keeps its point, and NaN and Infinity their names. */
static void put_real(esp_buf *b, const char *key, esp_str bytes) {
    const uint64_t bits = esp_little_endian(bytes.ptr, bytes.len);
    const union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    const union {
        uint64_t bits;
        double value;
    } wide = {bits};
    const double value = bytes.len == sizeof narrow ? (double)narrow.value : wide.value;
    if (!isfinite(value)) {
        esp_put_raw(b, key, esp_cstr(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity"));
        return;
    }
    if (value != trunc(value) || fabs(value) >= 1e17) {
        esp_put_real(b, key, value);
        return;
    }
    char whole[32];
    snprintf(whole, sizeof whole, "%.1f", value);
    esp_put_raw(b, key, esp_cstr(whole));
}

/* `datasets` stores so an object whose keys vary. It is written anew, to be on one line. */
static esp_status put_json(esp_arena *scratch, esp_buf *b, const char *key, esp_str text,
                           esp_error *err) {
    json_object *value;
    ESP_TRY(esp_json_parse(scratch, text, &value, err));
    const char *line = esp_json_print_as_digested(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    ESP_NEED(line);
    if (value || !key) esp_put_raw(b, key, esp_cstr(line));
    return ESP_OK;
}

/* `coming` is the least that is about to be added. */
static esp_status check_size(const esp_buf *line, size_t coming, esp_error *err) {
    ESP_NEED(!line->failed);
    if (line->len + coming <= ESP_MAX_RECORD) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "over the limit of 64 MiB for a record; shorten or split it");
}

/* In JSON, most control characters take six bytes. Only a long text is worth the count. */
static size_t least_quoted(esp_str text) {
    size_t len = text.len;
    for (size_t i = 0; text.len > ESP_MAX_RECORD / 64 && len <= ESP_MAX_RECORD && i < text.len;
         i++) {
        const unsigned char c = (unsigned char)text.ptr[i];
        if ((c < ' ' && c != '\n' && c != '\t') || c == 0x7F) len += 5;
    }
    return len;
}

static esp_status put_leaf(esp_buf *b, const char *key, const esp_parquet_field *f, esp_str value,
                           esp_error *err) {
    if (!f->width)
        ESP_TRY(check_size(b, f->kind == ESP_PARQUET_TEXT ? least_quoted(value) : value.len, err));
    if (!f->width && esp_utf8_valid_prefix(value) < value.len)
        return esp_fail(err, ESP_ERR_INPUT, "column \"%.120s\" is not UTF-8; convert it", f->path);
    if (f->kind == ESP_PARQUET_TEXT) {
        esp_put_str(b, key, value);
    } else if (f->kind == ESP_PARQUET_JSON) {
        ESP_TRY_AT(ESP_WITH_ARENA(put_json, b, key, value, err), err, "column \"%.120s\"", f->path);
    } else if (f->kind == ESP_PARQUET_REAL) {
        put_real(b, key, value);
    } else if (f->kind == ESP_PARQUET_BOOL) {
        esp_put_bool(b, key, esp_little_endian(value.ptr, value.len));
    } else if (f->kind == ESP_PARQUET_SIGNED) {
        const uint64_t bits = esp_little_endian(value.ptr, value.len);
        esp_put_int(b, key, f->width == 4 ? (int32_t)bits : (int64_t)bits);
    } else {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRIu64, esp_little_endian(value.ptr, value.len));
        esp_put_raw(b, key, esp_cstr(digits));
    }
    return ESP_OK;
}

/* Moves each column under `f` past one entry. The first column decided the row's shape, so the
 * others must have the levels that follow from it. */
static esp_status pass(reader *r, const esp_parquet_field *f, uint32_t repetition,
                       uint32_t definition, esp_error *err) {
    for (esp_parquet_column *c = r->columns + f->first; c < r->columns + f->end; c++) {
        if (c->ended || c->repetition != repetition || c->definition != definition)
            return esp_parquet_damaged(err, "its columns disagree");
        ESP_TRY(esp_parquet_column_next(c, err));
    }
    return ESP_OK;
}

static esp_status put_field(reader *r, const esp_parquet_field *f, const char *key,
                            uint32_t repetition, esp_error *err);

static esp_status put_list(reader *r, const esp_parquet_field *f, const char *key,
                           uint32_t repetition, esp_error *err) {
    const esp_parquet_column *first = &r->columns[f->first];
    const esp_parquet_field *item = f->children.items[0];
    esp_put_open(&r->line, key, '[');
    if (first->definition <= f->definition)
        ESP_TRY(pass(r, f, repetition, f->definition, err));
    else
        ESP_TRY(put_field(r, item, NULL, repetition, err));
    while (!first->ended && first->repetition == item->repetition)
        ESP_TRY(put_field(r, item, NULL, item->repetition, err));
    esp_put_close(&r->line, ']');
    return ESP_OK;
}

/* `repetition` is the level at which this value starts. */
static esp_status put_field(reader *r, const esp_parquet_field *f, const char *key,
                            uint32_t repetition, esp_error *err) {
    const esp_parquet_column *first = &r->columns[f->first];
    if (first->ended) return esp_parquet_damaged(err, "a column ends early");
    if (f->optional && first->definition < f->definition) {
        if (!key) esp_put_text(&r->line, NULL, NULL);
        ESP_TRY(pass(r, f, repetition, f->definition - 1, err));
    } else if (f->kind == ESP_PARQUET_LIST) {
        ESP_TRY(put_list(r, f, key, repetition, err));
    } else if (f->kind == ESP_PARQUET_STRUCT) {
        esp_put_open(&r->line, key, '{');
        for (size_t i = 0; i < f->children.len; i++)
            ESP_TRY(
                put_field(r, f->children.items[i], f->children.items[i]->name, repetition, err));
        esp_put_close(&r->line, '}');
    } else {
        /* Under any other level there is no value to read, and `pass` fails. */
        if (first->definition == f->definition)
            ESP_TRY(put_leaf(&r->line, key, f, first->value, err));
        ESP_TRY(pass(r, f, repetition, f->definition, err));
    }
    return check_size(&r->line, 0, err);
}

static esp_status open_columns(esp_arena *arena, reader *r, const esp_thrift *chunks,
                               esp_error *err) {
    if (chunks->members.len != r->schema.columns.len)
        return esp_parquet_damaged(err, "a row group has other columns than the schema");
    ESP_ALLOC(arena, r->columns, chunks->members.len);
    for (size_t i = 0; i < chunks->members.len; i++)
        ESP_TRY(esp_parquet_column_open(arena, &r->room, r->file, &chunks->members.items[i],
                                        r->schema.columns.items[i], &r->columns[i], err));
    return ESP_OK;
}

/* A few bytes can stand for any number of equal rows, which would fill the disk. */
static esp_status spend(reader *r, double bytes, esp_error *err) {
    if ((r->spare -= bytes) >= 0) return ESP_OK;
    return esp_fail(
        err, ESP_ERR_INPUT,
        "%s unpacks to over %d MiB, and over the limit of %d times its size; if that is "
        "meant, save it as JSON Lines",
        r->name, ALWAYS_ALLOWED >> 20, GREATEST_RATIO);
}

static esp_status read_group(esp_arena *arena, reader *r, const esp_thrift *group, esp_error *err) {
    ESP_TRY_AT(open_columns(arena, r, esp_thrift_get(group, CHUNKS), err), err, "%s, row %" PRIu64,
               r->name, r->rows + 1);
    for (uint64_t i = 0; i < esp_thrift_count(group, GROUP_ROWS); i++, r->rows++) {
        esp_str line;
        r->line.len = 0;
        ESP_TRY_AT(put_field(r, r->schema.row, NULL, 0, err), err, "%s, row %" PRIu64, r->name,
                   r->rows + 1);
        esp_buf_char(&r->line, '\n');
        ESP_TRY(esp_buf_finish(&r->line, &line, err));
        ESP_TRY(spend(r, (double)line.len, err));
        ESP_TRY(r->sink(r->context, line, err));
    }
    for (size_t i = 0; i < r->schema.columns.len; i++)
        if (!r->columns[i].ended)
            ESP_TRY_AT(esp_parquet_damaged(err, "a column has too many values"), err,
                       "%s, row %" PRIu64, r->name, r->rows + 1);
    return ESP_OK;
}

/* A file ends with its footer, the footer's length, and the magic again. */
static esp_status read_footer(esp_arena *arena, reader *r, esp_thrift *footer, esp_error *err) {
    const esp_str file = r->file;
    *footer = (esp_thrift){0};
    if (!esp_str_starts(file, ENCRYPTED_MAGIC)) {
        if (file.len < 12 || !esp_str_ends(file, MAGIC))
            return esp_parquet_damaged(err, "the file is cut off");
        const size_t end = file.len - 8, len = esp_little_endian(file.ptr + end, 4);
        if (len > end) return esp_parquet_damaged(err, "the footer has a false length");
        ESP_TRY(esp_thrift_read(arena, &r->room, &(esp_bytes){esp_str_slice(file, end - len, end)},
                                footer, err));
    }
    if (!footer->present || esp_thrift_get(footer, ENCRYPTION)->present)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "it is encrypted; write it without encryption");
    return esp_parquet_schema_read(arena, esp_thrift_get(footer, SCHEMA), &r->schema, err);
}

static esp_status check_rows(const esp_thrift *footer, esp_error *err) {
    const esp_thrift *groups = esp_thrift_get(footer, ROW_GROUPS);
    double rows = 0;
    for (size_t i = 0; i < groups->members.len; i++)
        rows += (double)esp_thrift_count(&groups->members.items[i], GROUP_ROWS);
    if (rows != (double)esp_thrift_count(footer, FILE_ROWS))
        return esp_parquet_damaged(err, "the row groups do not add up");
    if (rows <= 1e9) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "over the limit of a billion rows; split it");
}

esp_status esp_parquet_rows(esp_arena *scratch, const char *name, esp_str file,
                            esp_parquet_sink *sink, void *context, esp_error *err) {
    reader r = {name,
                file,
                esp_parquet_room_for(file.len),
                .line = {scratch},
                .sink = sink,
                .context = context};
    esp_thrift footer;
    ESP_TRY_AT(read_footer(scratch, &r, &footer, err), err, "%s", name);
    const esp_thrift *groups = esp_thrift_get(&footer, ROW_GROUPS);
    ESP_TRY_AT(check_rows(&footer, err), err, "%s", name);
    r.spare = fmax(ALWAYS_ALLOWED, GREATEST_RATIO * (double)file.len);
    ESP_TRY(spend(&r, ROW_COST * (double)esp_thrift_count(&footer, FILE_ROWS), err));
    const esp_parquet_room between_groups = r.room;
    for (size_t i = 0; i < groups->members.len; i++, r.room = between_groups)
        ESP_TRY(ESP_WITH_ARENA(read_group, &r, &groups->members.items[i], err));
    return ESP_OK;
}
