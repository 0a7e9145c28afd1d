#include "train/corpus.h"

#include "data/records.h"
#include "data/records/columns.h"
#include "data/spool.h"
#include "data/texts.h"

enum { SLICE = 1 << 18 /* about the bytes of text that are encoded at once */ };

#define FIELD(f) ESP_FIELD(esp_corpus_config, f)
static const esp_option options[] = {
    {FIELD(block_length), .initial = "128", .min = 4, .max = 1 << 24,
     .help = "Tokens in each block of the corpus."},
    {FIELD(dataset_config), .value = "NAME",
     .help = "The configuration of a Hub data set that has several."},
    {FIELD(dataset_split), .initial = "train", .value = "NAME",
     .help = "The split of a Hub data set."},
    {FIELD(text_field), .initial = "text", .value = "NAME",
     .help = "The member or column that holds a record's text."},
    {FIELD(separator), .value = "TEXT",
     .help = "Joins the rows with this text before they are encoded; \\n is a newline. The rows "
             "of plain text are then its lines."},
    {FIELD(keep_crlf), .incidental = true, /* a run's digest of its tokens notices a change */
     .help = "Plain text keeps its carriage returns."},
};
const esp_option_group esp_corpus_options = ESP_GROUP("Corpus", NULL, esp_corpus_config, options);

/* A block of a query and some of its content. */
typedef struct {
    size_t first, len, from;
} answer;

struct esp_corpus {
    esp_contents stream, answer_ids;
    ESP_VEC(answer) answers;
    size_t length, blocks; /* of the stream's */
};

typedef struct {
    const esp_corpus_config *config;
    const esp_codec *codec;
    const esp_monitor *monitor;
    esp_arena *arena, *scratch; /* the corpus's; and one that lasts while it is read */
    esp_corpus *corpus;
    esp_spool *stream, *answer_ids;
    size_t answer_tokens;
    esp_str separator;  /* `ptr` is NULL if each row is a text of its own */
    const char *column; /* the text's member, as a table would name it */
    bool has_rows;
    esp_buf pending; /* the end of the text, which is not encoded yet */
    bool begun;      /* some of the text is */
    esp_ids ids;
} reader;

static esp_status put_ids(esp_spool *spool, const int32_t *ids, size_t count, esp_error *err) {
    return esp_spool_add(spool, (esp_str){(const char *)ids, count * sizeof *ids}, err);
}

static esp_status put_frame(const reader *r, esp_ids ids, esp_error *err) {
    return r->config->bare ? ESP_OK : put_ids(r->stream, ids.items, ids.len, err);
}

static esp_status encode_up_to(reader *r, size_t end, esp_error *err) {
    ESP_NEED(!r->pending.failed);
    if (!end) return ESP_OK;
    if (!r->begun) ESP_TRY(put_frame(r, esp_tokenizer_frame(r->codec->tokenizer).before, err));
    r->ids.len = 0;
    ESP_TRY(esp_codec_encode(r->codec, r->scratch, (esp_str){r->pending.ptr, end},
                             r->begun ? ESP_ENCODE_CONTINUE : 0, &r->ids, err));
    r->begun = true;
    r->pending.len -= end;
    memmove(r->pending.ptr, r->pending.ptr + end, r->pending.len);
    return put_ids(r->stream, r->ids.items, r->ids.len, err);
}

static esp_status end_text(reader *r, esp_error *err) {
    ESP_TRY(encode_up_to(r, r->pending.len, err));
    if (!r->begun) return ESP_OK;
    r->begun = false;
    return put_frame(r, esp_tokenizer_frame(r->codec->tokenizer).after, err);
}

/* The last space between two letters, or 0. No token spans the place before one. */
static size_t last_seam(esp_str text, size_t from) {
    for (size_t after = text.len; after-- > from + 2;)
        if (text.ptr[after - 1] == ' ' && esp_is_letter(text.ptr[after]) &&
            esp_is_letter(text.ptr[after - 2]))
            return after - 1;
    return 0;
}

static esp_status add_text(reader *r, esp_str text, esp_error *err) {
    for (size_t at = 0; at < text.len; at += SLICE) {
        const size_t searched = r->pending.len;
        ESP_TRY(esp_check_stop(r->monitor, err));
        esp_buf_add(&r->pending, esp_str_slice(text, at, ESP_MIN(at + SLICE, text.len)));
        if (r->pending.len < SLICE) continue;
        ESP_TRY(
            encode_up_to(r, last_seam((esp_str){r->pending.ptr, r->pending.len}, searched), err));
    }
    return ESP_OK;
}

static esp_status add_row(reader *r, esp_str row, esp_error *err) {
    if (r->has_rows) ESP_TRY(add_text(r, r->separator, err));
    r->has_rows = true;
    ESP_TRY(add_text(r, row, err));
    return r->separator.ptr ? ESP_OK : end_text(r, err);
}

/* As the Hub has WikiText: a line keeps its newline, and a blank one is empty. */
static esp_status add_lines(reader *r, esp_str text, esp_error *err) {
    for (size_t at = 0, end; at < text.len; at = end) {
        end = ESP_MIN(esp_str_find(text, ESP_STR("\n"), at), text.len - 1) + 1;
        const esp_str line = esp_str_slice(text, at, end);
        ESP_TRY(add_row(r, esp_str_trim(line).len ? line : ESP_STR(""), err));
    }
    return ESP_OK;
}

/* Content that is too long for one block goes on in others, each after the query again. A query
 * gives up its start, down to half a block, to make room. */
static esp_status add_answer(reader *r, esp_arena *arena, esp_str query, esp_str content,
                             esp_error *err) {
    const size_t length = r->corpus->length;
    esp_ids asked = {0}, said = {0};
    ESP_TRY(esp_codec_encode(r->codec, arena, query, ESP_ENCODE_WRAP, &asked, err));
    ESP_TRY(esp_codec_encode(r->codec, arena, content, ESP_ENCODE_CONTINUE, &said, err));
    if (!asked.len || !said.len)
        return esp_fail(err, ESP_ERR_INPUT, "\"%s\" is empty; fill it in or remove the record",
                        asked.len ? "content" : "query");
    if (r->codec->eos >= 0 && said.items[said.len - 1] != r->codec->eos)
        ESP_PUSH(arena, said, r->codec->eos);
    const size_t from = ESP_MIN(asked.len, length - ESP_MIN(said.len, length / 2));
    for (size_t at = 0, count; at < said.len; at += count) {
        count = ESP_MIN(said.len - at, length - from);
        ESP_TRY(put_ids(r->answer_ids, asked.items + asked.len - from, from, err));
        ESP_TRY(put_ids(r->answer_ids, said.items + at, count, err));
        ESP_PUSH(r->arena, r->corpus->answers, (answer){r->answer_tokens, from + count, from});
        r->answer_tokens += from + count;
    }
    return ESP_OK;
}

static esp_status fail_textless(const reader *r, esp_arena *arena, json_object *record,
                                esp_error *err) {
    esp_buf known = {arena};
    json_object_object_foreach(record, key, value) {
        if (esp_json_str(value).ptr) esp_buf_printf(&known, "%s%s", known.len ? ", " : "", key);
    }
    ESP_NEED(!known.failed);
    return esp_fail(err, ESP_ERR_INPUT,
                    "the record needs \"%s\", or \"query\" and \"content\"%s%.*s",
                    r->config->text_field, known.len ? "; or give --text-field with one of " : "",
                    ESP_STR_ARG(known));
}

/* `*found` stays as it is if the record has no text. */
static esp_status add_record(reader *r, esp_arena *arena, json_object *record, bool *found,
                             esp_error *err) {
    esp_str text = {0}, query = {0};
    ESP_TRY(esp_json_text(record, r->config->text_field, &text, err));
    if (!text.ptr) ESP_TRY(esp_json_text(record, r->column, &text, err));
    if (!text.ptr && esp_json_get(record, "query")) {
        ESP_TRY(esp_json_text(record, "query", &query, err));
        ESP_TRY(esp_json_text(record, "content", &text, err));
    }
    if (!text.ptr) return ESP_OK;
    *found = true;
    if (query.ptr && !r->config->bare) return add_answer(r, arena, query, text, err);
    if (query.ptr) ESP_TRY(add_row(r, query, err));
    return add_row(r, text, err);
}

/* An empty cell is an absent member, so a row may lack its text, if not all do. */
static esp_status add_records(esp_arena *arena, reader *r, const esp_records *records,
                              esp_error *err) {
    const size_t count = esp_records_count(records);
    bool found = false;
    for (size_t i = 0; i < count; i++, esp_arena_clear(arena)) {
        const bool may_lack = esp_records_are_rows(records);
        json_object *record;
        found &= may_lack;
        ESP_TRY(esp_records_get_verbatim(records, i, arena, &record, err));
        ESP_TRY(esp_records_blame(records, i, add_record(r, arena, record, &found, err), err));
        if (!found && (!may_lack || i + 1 == count))
            return esp_records_blame(records, i, fail_textless(r, arena, record, err), err);
    }
    return ESP_OK;
}

static esp_status add_file(esp_arena *arena, reader *r, const char *path, esp_error *err) {
    esp_records *records;
    esp_str text;
    const esp_plain_rules rules = {r->column, r->config->keep_crlf};
    ESP_TRY(esp_records_or_text(arena, path, rules, r->monitor, &records, &text, err));
    if (records) return ESP_WITH_ARENA(add_records, r, records, err);
    ESP_TRY_AT(r->separator.ptr ? add_lines(r, text, err) : add_row(r, text, err), err, "%s", path);
    return ESP_OK;
}

static esp_status read_separator(reader *r, esp_error *err) {
    esp_buf b = {r->scratch};
    if (!r->config->separator) return ESP_OK;
    for (const char *c = r->config->separator; *c; c++) {
        const bool is_newline = c[0] == '\\' && c[1] == 'n';
        esp_buf_add(&b, is_newline ? ESP_STR("\n") : (esp_str){c, 1});
        c += is_newline;
    }
    return esp_buf_finish(&b, &r->separator, err);
}

static esp_status read_all(esp_arena *scratch, reader *r, const char *const *sources, size_t count,
                           esp_error *err) {
    const esp_corpus_config *c = r->config;
    esp_names files = {0};
    r->scratch = r->pending.arena = scratch;
    ESP_NEED(r->column = esp_column_name(scratch, esp_cstr(c->text_field)));
    ESP_TRY(read_separator(r, err));
    for (size_t i = 0; i < count; i++) {
        const esp_hub_split source = {sources[i], c->dataset_config, c->dataset_split,
                                      c->split_flag ? c->split_flag : "--dataset-split"};
        ESP_TRY(esp_texts_find(scratch, source, r->monitor, &files, err));
    }
    for (size_t i = 0; i < files.len; i++) {
        ESP_TRY(ESP_WITH_ARENA(add_file, r, files.items[i], err));
        if (files.len > 1)
            esp_report(r->monitor,
                       (esp_progress){"encode", "files", (int64_t)i + 1, (int64_t)files.len});
    }
    ESP_TRY(end_text(r, err));
    ESP_TRY(esp_spool_finish(r->stream, &r->corpus->stream, err));
    return esp_spool_finish(r->answer_ids, &r->corpus->answer_ids, err);
}

esp_status esp_corpus_open(esp_arena *arena, const char *const *sources, size_t count,
                           const esp_corpus_config *config, const esp_codec *codec,
                           const esp_monitor *monitor, esp_corpus **out, esp_error *err) {
    reader r = {config, codec, monitor, arena};
    ESP_TRY(esp_codec_require(codec, false, err));
    const esp_frame frame = esp_tokenizer_frame(codec->tokenizer);
    const size_t spare = config->bare ? frame.before.len + frame.after.len : 0;
    if ((size_t)config->block_length < spare + 2)
        return esp_fail(err, ESP_ERR_INPUT, "a block has no room for text; raise --block-length");
    ESP_ALLOC(arena, r.corpus, 1);
    r.corpus->length = (size_t)config->block_length - spare;
    ESP_TRY(esp_spool_new(arena, &r.stream, err));
    ESP_TRY(esp_spool_new(arena, &r.answer_ids, err));
    ESP_TRY(ESP_WITH_ARENA(read_all, &r, sources, count, err));
    const size_t tokens = r.corpus->stream.bytes.len / sizeof(int32_t);
    r.corpus->blocks =
        tokens / r.corpus->length + (config->keeps_rest && tokens % r.corpus->length > 1);
    *out = r.corpus;
    if (esp_corpus_count(*out)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has %zu token%s, too few for a block; give more text%s",
                    sources[0], tokens, tokens == 1 ? "" : "s",
                    tokens < 4 ? "" : ", or lower --block-length");
}

size_t esp_corpus_count(const esp_corpus *corpus) { return corpus->blocks + corpus->answers.len; }

static const int32_t *ids_of(esp_contents contents) { return (const void *)contents.bytes.ptr; }

esp_passage esp_corpus_stream(const esp_corpus *corpus, size_t *blocks) {
    *blocks = corpus->blocks;
    const size_t len = corpus->stream.bytes.len / sizeof(int32_t);
    return (esp_passage){len ? ids_of(corpus->stream) : NULL, len, 1};
}

esp_passage esp_corpus_block(const esp_corpus *corpus, size_t index) {
    size_t blocks;
    const esp_passage all = esp_corpus_stream(corpus, &blocks);
    const size_t first = index * corpus->length;
    if (index < blocks)
        return (esp_passage){all.ids + first, ESP_MIN(corpus->length, all.len - first), 1};
    const answer a = corpus->answers.items[index - blocks];
    return (esp_passage){ids_of(corpus->answer_ids) + a.first, a.len, a.from};
}

esp_status esp_corpus_hash(const esp_corpus *corpus, esp_hash *hash, const esp_monitor *monitor,
                           esp_error *err) {
    const esp_contents parts[] = {
        {{(const char *)&corpus->length, sizeof corpus->length}},
        corpus->stream,
        corpus->answer_ids,
        {{(const char *)corpus->answers.items, corpus->answers.len * sizeof(answer)}},
    };
    for (const esp_contents *part = parts; part < parts + ESP_COUNT(parts); part++) {
        if (part->mapped)
            ESP_TRY(esp_hash_add_mapped(hash, part->bytes, monitor, err));
        else
            esp_hash_add(hash, part->bytes);
    }
    return ESP_OK;
}

size_t esp_corpus_memory(const esp_corpus *c) {
    return (c->stream.mapped ? 0 : c->stream.bytes.len) +
           (c->answer_ids.mapped ? 0 : c->answer_ids.bytes.len) +
           sizeof(answer) * (c->answers.len + c->answers.cap);
}
