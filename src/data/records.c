#include "data/records.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/set.h"
#include "data/records/columns.h"
#include "data/records/dialects.h"
#include "data/records/input.h"
#include "data/records/objects.h"
#include "data/records/table.h"

typedef enum { LINES, ARRAY, TABLE, PLAIN_TEXT } layout;

typedef struct {
    size_t at, line;
    uint32_t len;
    uint32_t checksum; /* if the input is in place */
} entry;

struct esp_records {
    esp_input *input;
    layout layout;
    esp_table table;
    bool is_western;
    esp_spool *index; /* of entries */
};

/* One pass over the input. */
typedef struct {
    esp_records *records;
    esp_cut_fn *cut;
    void *layout;
    size_t at, line;
    bool after_return; /* the last piece ended with \r */
    bool has_warned;
    esp_survey survey;
} indexer;

static esp_status fail_long(esp_error *err) {
    return esp_fail(err, ESP_ERR_INPUT,
                    "over the limit of 64 MiB for a record; shorten or split it");
}

/* In lanes that do not wait for each other, since every read of a large file pays for it. */
static uint32_t checksum_of(esp_str text) {
    enum { LANES = 4 };
    uint64_t lanes[LANES] = {0}, words[LANES];
    for (; text.len >= sizeof words; text = esp_str_from(text, sizeof words)) {
        memcpy(words, text.ptr, sizeof words);
        for (int i = 0; i < LANES; i++) lanes[i] = esp_mix(lanes[i], words[i]);
    }
    uint64_t sum = esp_fingerprint(text);
    for (int i = 0; i < LANES; i++) sum = esp_mix(sum, lanes[i]);
    return (uint32_t)sum;
}

static esp_status add_entry(indexer *x, esp_str text, bool ends_file, esp_error *err) {
    const esp_records *r = x->records;
    if (text.len > ESP_MAX_RECORD) return fail_long(err);
    if (r->table.may_hide_row && !x->has_warned) {
        x->has_warned = true;
        esp_warn(r->input->monitor,
                 "%s, line %zu: a cell in quotes goes on over what looks like another row; if the "
                 "quotes are part of the text, save the file with a CSV writer",
                 r->input->name, x->line);
    }
    entry e = {x->at, x->line, (uint32_t)text.len};
    if (r->input->is_in_place) e.checksum = checksum_of(text);
    /* A log that was cut off inside a character is still UTF-8. */
    if (ends_file && r->layout == LINES) text.len -= esp_utf8_unfinished(text);
    if (r->layout == TABLE || !x->survey.utf8_line) esp_survey_add(&x->survey, text, x->line);
    return esp_spool_add(r->index, (esp_str){(const char *)&e, sizeof e}, err);
}

/* Goes as far as the text holds whole pieces. */
static esp_status cut_pieces(indexer *x, esp_str text, bool is_last, esp_error *err) {
    while (text.len) {
        esp_cut cut = {text, is_last};
        ESP_TRY(x->cut(x->layout, &cut, err));
        if (!cut.len) break;
        const esp_str piece = esp_str_slice(text, 0, cut.len);
        if (cut.is_record) ESP_TRY(add_entry(x, piece, is_last && cut.len == text.len, err));
        x->line += esp_line_ends(piece) - (x->after_return && *piece.ptr == '\n');
        x->after_return = piece.ptr[piece.len - 1] == '\r';
        x->at += piece.len;
        text = esp_str_from(text, piece.len);
    }
    return ESP_OK;
}

/* Slides a window over the input, which widens for a piece that it cannot hold. */
static esp_status cut_all(esp_arena *scratch, indexer *x, esp_error *err) {
    const size_t widest = ESP_MAX_RECORD + 2;
    esp_input *in = x->records->input;
    for (size_t width = ESP_MAPPED_SLICE;; esp_arena_clear(scratch)) {
        const size_t start = x->at;
        esp_str text;
        ESP_TRY(esp_check_stop(in->monitor, err));
        ESP_TRY(esp_input_view(in, start, width, scratch, &text, err));
        esp_status status = cut_pieces(x, text, text.len < width, err);
        if (!status && x->at == start && text.len == widest) status = fail_long(err);
        if (!status && text.len < width && x->records->layout == ARRAY)
            status = esp_array_finish(x->layout, err);
        ESP_TRY_AT(status, err, "%s, line %zu", in->name, x->line);
        if (text.len < width) return ESP_OK;
        if (x->at == start) width = ESP_MIN(6 * width, widest);
    }
}

static esp_status open_table(esp_arena *arena, indexer *x, esp_str head, esp_error *err) {
    const esp_input *in = x->records->input;
    esp_table *t = x->layout = &x->records->table;
    x->cut = esp_cut_row;
    ESP_TRY_AT(esp_table_open(arena, head, head.len < ESP_MAPPED_SLICE, t, err), err,
               "%s, line %zu", in->name, t->line);
    head.len = t->end;
    esp_survey_add(&x->survey, head, 1);
    x->at += head.len;
    x->line += esp_line_ends(head);
    if (t->has_title)
        esp_note(in->monitor, "%s: the header is on line %zu, and what is above it is left out",
                 in->name, t->line);
    return ESP_OK;
}

static esp_status index_records(esp_arena *arena, esp_records *r, esp_str head, esp_error *err) {
    const esp_input *in = r->input;
    esp_lines_layout lines = {0};
    esp_array_layout array = {0};
    indexer x = {r, esp_cut_line, &lines, in->mark, 1, .survey.utf8_line = in->mark > 0};
    if (esp_str_starts(head, ESP_STR("```")))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s, line 1: this is Markdown's fence; remove it, and the one at the end",
                        in->name);
    if (r->layout == ARRAY) x.cut = esp_cut_item, x.layout = &array;
    if (r->layout == TABLE) ESP_TRY(open_table(arena, &x, head, err));
    ESP_TRY(esp_spool_new(arena, &r->index, err));
    ESP_TRY(ESP_WITH_ARENA(cut_all, &x, err));
    if (!esp_records_count(r))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has no records; write one JSON object on each line, or rows below a "
                        "header",
                        in->name);
    if (r->table.ends_in_totals)
        esp_warn(in->monitor, "%s: the last row is read as a record; remove it if it holds totals",
                 in->name);
    /* In JSON a stray byte among UTF-8 spoils one record, which the parser reports. */
    if (r->layout != TABLE && (x.survey.utf8_line || !in->monitor)) return ESP_OK;
    return esp_survey_judge(&x.survey, in->name, in->monitor, &r->is_western, err);
}

static bool is_named(const char *path, const char *ending) {
    size_t len = strlen(path);
    if (len > 3 && esp_caseless_same(path + len - 3, ".gz")) len -= 3;
    return len >= strlen(ending) &&
           esp_caseless_starts(esp_cstr(path + len - strlen(ending)), esp_cstr(ending));
}

/* JSON is known by how it starts, or else by its name. */
static layout layout_of(const char *path, esp_str head, bool may_be_plain) {
    const bool named_json =
        is_named(path, ".json") || is_named(path, ".jsonl") || is_named(path, ".ndjson");
    const bool named_table = is_named(path, ".csv") || is_named(path, ".tsv");
    const bool has_no_text = head.len && !*head.ptr;
    head = esp_str_trim(head);
    const bool is_array = esp_str_starts(head, ESP_STR("["));
    if (is_array) head = esp_str_trim(esp_str_from(head, 1));
    const bool has_brace = esp_str_starts(head, ESP_STR("{"));
    const bool has_member =
        has_brace && esp_str_starts(esp_str_trim(esp_str_from(head, 1)), ESP_STR("\""));
    if (may_be_plain && is_named(path, ".txt")) return PLAIN_TEXT;
    if (named_json || has_member || has_no_text) return is_array ? ARRAY : LINES;
    if (!named_table && may_be_plain) return PLAIN_TEXT;
    if (!named_table && is_array) return ARRAY;
    return has_brace || !head.len ? LINES : TABLE;
}

/* Of a file that may be plain text: whether its header makes it a table after all, or none. */
static esp_status judge_header(esp_arena *scratch, esp_records *r, esp_str head,
                               const esp_plain_rules *rules, esp_error *err) {
    const bool is_table = r->layout == TABLE;
    esp_table t;
    if (is_table ? !rules->column : r->layout != PLAIN_TEXT || !rules->finds_tables) return ESP_OK;
    const esp_status status = esp_table_open(scratch, head, head.len < ESP_MAPPED_SLICE, &t, err);
    if (status) return status == ESP_ERR_INPUT ? ESP_OK : status;
    bool is_known = false;
    for (const esp_str *name = t.names.items; name < t.names.items + t.names.len; name++)
        is_known |= esp_column_is_main(*name) || esp_str_equal(*name, esp_cstr(rules->column));
    if (!is_table && is_known && t.separator == '\t') r->layout = TABLE;
    if (!is_table || is_known) return ESP_OK;
    r->layout = PLAIN_TEXT;
    esp_warn(r->input->monitor,
             "%s has no column \"%s\", so it is read as plain text; --text-field names another",
             r->input->name, rules->column);
    return ESP_OK;
}

static esp_status open_any(esp_arena *scratch, esp_arena *arena, const char *path,
                           const esp_plain_rules *rules, const esp_monitor *monitor,
                           esp_records **out, esp_str *text, esp_error *err) {
    esp_records *r;
    esp_str head;
    *out = NULL;
    ESP_ALLOC(arena, r, 1);
    ESP_TRY(esp_input_open(arena, path, monitor, &r->input, err));
    ESP_TRY(esp_input_view(r->input, r->input->mark, ESP_MAPPED_SLICE, scratch, &head, err));
    r->layout = r->input->are_rows ? LINES : layout_of(path, head, rules);
    if (rules) ESP_TRY(judge_header(scratch, r, head, rules, err));
    if (rules && r->layout == PLAIN_TEXT)
        return esp_input_text(r->input, rules->keeps_returns, arena, text, err);
    ESP_TRY(index_records(arena, r, head, err));
    *out = r;
    return ESP_OK;
}

esp_status esp_records_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                            esp_records **out, esp_error *err) {
    return ESP_WITH_ARENA(open_any, arena, path, NULL, monitor, out, NULL, err);
}

esp_status esp_records_or_text(esp_arena *arena, const char *path, esp_plain_rules rules,
                               const esp_monitor *monitor, esp_records **out, esp_str *text,
                               esp_error *err) {
    return ESP_WITH_ARENA(open_any, arena, path, &rules, monitor, out, text, err);
}

size_t esp_records_count(const esp_records *r) { return esp_spool_len(r->index) / sizeof(entry); }

bool esp_records_are_rows(const esp_records *r) { return r->input->are_rows || r->layout == TABLE; }

const char *esp_records_format(const esp_records *r) {
    if (r->layout == TABLE) return r->table.separator == '\t' ? "TSV" : "CSV";
    return r->input->are_rows ? "Parquet" : r->layout == ARRAY ? "JSON array" : "JSON Lines";
}

static esp_status hash_all(esp_arena *scratch, const esp_spool *bytes, esp_hash *hash,
                           const esp_monitor *monitor, esp_error *err) {
    for (size_t at = 0; at < esp_spool_len(bytes); at += ESP_MAPPED_SLICE) {
        esp_str part;
        ESP_TRY(esp_check_stop(monitor, err));
        ESP_TRY(esp_spool_view(bytes, at, ESP_MAPPED_SLICE, scratch, &part, err));
        esp_hash_add(hash, part);
        esp_arena_clear(scratch);
    }
    return ESP_OK;
}

esp_status esp_records_hash(const esp_records *r, esp_hash *hash, const esp_monitor *monitor,
                            esp_error *err) {
    return ESP_WITH_ARENA(hash_all, r->input->bytes, hash, monitor, err);
}

size_t esp_records_memory(const esp_records *r) {
    return esp_spool_memory(r->input->bytes) + esp_spool_memory(r->index);
}

static esp_status find_entry(esp_arena *scratch, const esp_records *r, size_t index, entry *out,
                             esp_error *err) {
    esp_str bytes;
    ESP_TRY(esp_spool_view(r->index, index * sizeof *out, sizeof *out, scratch, &bytes, err));
    memcpy(out, bytes.ptr, bytes.len);
    return ESP_OK;
}

/* Parses again behind as many line ends as the file has there, so that the message counts the
 * file's lines. */
static esp_status fail_on_line(esp_arena *scratch, esp_str text, size_t line, esp_error *err) {
    char *padded;
    if (line > ESP_MAX_RECORD) return ESP_ERR_INPUT;
    ESP_ALLOC(scratch, padded, line - 1 + text.len);
    memset(padded, '\n', line - 1);
    memcpy(padded + line - 1, text.ptr, text.len);
    return esp_json_parse(scratch, (esp_str){padded, line - 1 + text.len}, &(json_object *){0},
                          err);
}

static esp_status read_record(esp_arena *scratch, const esp_records *r, size_t index,
                              esp_arena *arena, json_object **out, esp_error *err) {
    entry e = {0};
    esp_str text;
    ESP_TRY(find_entry(scratch, r, index, &e, err));
    ESP_TRY(esp_spool_view(r->input->bytes, e.at, e.len, scratch, &text, err));
    if (r->input->is_in_place && checksum_of(text) != e.checksum)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the file was changed while in use; restore it, and run again");
    if (r->is_western) ESP_TRY(esp_from_western(scratch, &text, err));
    const esp_status status = r->layout == TABLE
                                  ? esp_table_record(&r->table, arena, text, out, err)
                                  : esp_json_parse(arena, text, out, err);
    if (status == ESP_ERR_INPUT && r->layout != TABLE && memchr(text.ptr, '\n', text.len))
        return fail_on_line(scratch, text, e.line, err);
    ESP_TRY(status);
    if (!json_object_is_type(*out, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "a record must be a JSON object, in braces");
    return r->layout == TABLE ? esp_columns_settle(arena, *out, true, err) : ESP_OK;
}

esp_status esp_records_get_verbatim(const esp_records *r, size_t index, esp_arena *arena,
                                    json_object **out, esp_error *err) {
    if (index >= esp_records_count(r))
        return esp_fail(err, ESP_ERR_INPUT, "%s has no record %zu; they count from 0 to %zu",
                        r->input->name, index, esp_records_count(r) - 1);
    return esp_records_blame(r, index, ESP_WITH_ARENA(read_record, r, index, arena, out, err), err);
}

esp_status esp_records_get(const esp_records *r, size_t index, esp_arena *arena, json_object **out,
                           esp_error *err) {
    ESP_TRY(esp_records_get_verbatim(r, index, arena, out, err));
    esp_status status = r->layout == TABLE ? ESP_OK : esp_columns_settle(arena, *out, false, err);
    if (!status) status = esp_dialect_translate(arena, *out, err);
    return esp_records_blame(r, index, status, err);
}

/* What a table's record lacks is often under another name. */
static esp_status name_columns(esp_arena *scratch, const esp_table *t, esp_error *err) {
    enum { MOST_NAMED = 8 };
    esp_buf b = {scratch};
    esp_buf_printf(&b, "%s (the columns are", err->message);
    for (size_t i = 0; i < ESP_MIN(t->names.len, MOST_NAMED); i++)
        esp_buf_printf(&b, "%s \"%.40s\"", i ? "," : "", t->names.items[i].ptr);
    if (!b.failed)
        esp_error_set(err, "%.*s%s)", ESP_STR_ARG(b), t->names.len > MOST_NAMED ? " and more" : "");
    return ESP_OK;
}

esp_status esp_records_blame(const esp_records *r, size_t index, esp_status status,
                             esp_error *err) {
    if (!status) return ESP_OK;
    const char *name = r->input->name;
    esp_error unused;
    entry e = {0};
    if (r->layout == TABLE && strstr(err->message, " needs "))
        ESP_WITH_ARENA(name_columns, &r->table, err);
    ESP_WITH_ARENA(find_entry, r, index, &e, &unused);
    if (r->layout == ARRAY)
        esp_error_prefix(err, "%s, line %zu, record %zu", name, e.line, index + 1);
    else
        esp_error_prefix(err, "%s, %s %zu", name, r->input->are_rows ? "row" : "line", e.line);
    return status;
}
