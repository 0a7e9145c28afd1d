#include "data/records.h"

#include "base/file.h"
#include "data/parquet/parquet.h"
#include "data/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define LARGEST_STREAM ((size_t)2 << 30)

typedef struct {
    esp_str text;
    size_t line;
} record;

struct esp_records {
    const char *name; /* for messages */
    bool are_rows, is_cut_short;
    esp_contents text;
    ESP_VEC(record) index;
};

/* Reads to the end, or until the last line is too long, which indexing then reports. Parquet has no
 * lines. */
static esp_status copy_stream(esp_arena *arena, int fd, esp_records *records, esp_error *err) {
    const char *name = records->name;
    esp_spool *spool;
    ESP_TRY(esp_spool_new(arena, &spool, err));
    char part[16384], head[8] = "";
    for (size_t len = 0, line_start = 0;
         len - line_start <= ESP_MAX_RECORD + sizeof "\xEF\xBB\xBF\r" ||
         esp_is_parquet((esp_str){head, sizeof head});) {
        if (len >= LARGEST_STREAM)
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s is over the limit of 2 GiB for a pipe; save it to a file", name);
        ssize_t got = read(fd, part, sizeof part);
        if (got == 0) return esp_spool_finish(spool, &records->text, err);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return esp_fail_errno(err, "read", name);
        ESP_TRY(esp_spool_add(spool, (esp_str){part, (size_t)got}, err));
        if (len < sizeof head) memcpy(head + len, part, ESP_MIN(sizeof head - len, (size_t)got));
        size_t newline = esp_str_find_last((esp_str){part, (size_t)got}, ESP_STR("\n"));
        if (newline != ESP_NOT_FOUND) line_start = len + newline + 1;
        len += (size_t)got;
    }
    records->is_cut_short = true;
    return esp_spool_finish(spool, &records->text, err);
}

/* A smaller file is copied, so that editing it cannot disturb a run; a larger one is mapped. */
static esp_status load(esp_arena *arena, const char *path, esp_records *records, esp_error *err) {
    if (!strcmp(path, "-")) return copy_stream(arena, STDIN_FILENO, records, err);
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
        (size_t)info.st_size > ESP_SPOOL_IN_MEMORY) {
        records->text.mapped = true;
        return esp_file_map(arena, path, &records->text.bytes, err);
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return esp_fail_errno(err, "read", path);
    esp_status status = copy_stream(arena, fd, records, err);
    close(fd);
    return status;
}

typedef struct {
    esp_contents source;
    const esp_monitor *monitor;
    esp_spool *lines;
    size_t since_eviction;
} conversion;

static esp_status add_row(void *context, esp_str line, esp_error *err) {
    conversion *c = context;
    ESP_TRY(esp_check_stop(c->monitor, err));
    c->since_eviction += line.len;
    if (c->source.mapped && c->since_eviction > ESP_MAPPED_SLICE) {
        esp_file_evict(c->source.bytes);
        c->since_eviction = 0;
    }
    return esp_spool_add(c->lines, line, err);
}

/* Rows are unpacked once, as training visits them in random order and a page holds thousands. */
static esp_status convert_parquet(esp_arena *arena, esp_records *records,
                                  const esp_monitor *monitor, esp_error *err) {
    conversion c = {records->text, monitor};
    records->are_rows = true;
    ESP_TRY(esp_spool_new(arena, &c.lines, err));
    ESP_TRY(ESP_WITH_ARENA(esp_parquet_rows, records->name, c.source.bytes, add_row, &c, err));
    ESP_TRY(esp_spool_finish(c.lines, &records->text, err));
    if (records->text.bytes.len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no rows; name a file that has some", records->name);
}

static void release_inflater(void *stream) { inflateEnd(stream); }

/* A file may hold several members, one after another. */
static esp_status unpack_gzip(esp_arena *arena, esp_records *records, const esp_monitor *monitor,
                              esp_error *err) {
    enum { GZIP_WINDOW = 16 + MAX_WBITS };
    esp_str rest = records->text.bytes;
    esp_spool *spool;
    z_stream *z;
    unsigned char part[16384];
    ESP_ALLOC(arena, z, 1);
    ESP_NEED(inflateInit2(z, GZIP_WINDOW) == Z_OK);
    ESP_TRY(esp_arena_defer(arena, release_inflater, z, err));
    ESP_TRY(esp_spool_new(arena, &spool, err));
    for (int code = Z_OK; code != Z_STREAM_END || rest.len;) {
        ESP_TRY(esp_check_stop(monitor, err));
        if (code == Z_STREAM_END) inflateReset(z);
        z->next_in = (unsigned char *)rest.ptr;
        z->avail_in = (unsigned)ESP_MIN(rest.len, ESP_MAPPED_SLICE);
        z->next_out = part;
        z->avail_out = sizeof part;
        code = inflate(z, Z_NO_FLUSH);
        ESP_NEED(code != Z_MEM_ERROR);
        if (code != Z_OK && code != Z_STREAM_END)
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s is a gzip file that is damaged or cut short; copy it again",
                            records->name);
        rest = esp_str_from(rest, (size_t)((const char *)z->next_in - rest.ptr));
        ESP_TRY(esp_spool_add(spool, (esp_str){(char *)part, sizeof part - z->avail_out}, err));
    }
    return esp_spool_finish(spool, &records->text, err);
}

/* What the text is, and what to do, if it is something often mistaken for JSON Lines. */
static const char *other_encoding(esp_str text) {
    if (esp_str_starts(text, ESP_STR("\x28\xB5\x2F\xFD")))
        return "is compressed with zstd; unpack it with unzstd";
    if (esp_str_starts(text, ESP_STR("\xFF\xFE")) || esp_str_starts(text, ESP_STR("\xFE\xFF")) ||
        esp_str_starts(text, ESP_STR("{\0")) || esp_str_starts(text, ESP_STR("\0{")))
        return "is UTF-16 text; save it as UTF-8";
    return NULL;
}

static const char *other_layout(esp_str text) {
    text = esp_str_trim(text);
    if (esp_str_starts(text, ESP_STR("[")))
        return "holds a JSON array; write one object on each line, as jq -c '.[]' does";
    if (esp_str_starts(text, ESP_STR("{\n")) || esp_str_starts(text, ESP_STR("{\r\n")))
        return "spreads an object over several lines; write one on each line, as jq -c . does";
    return NULL;
}

/* Keeps a mapped file out of memory. The system reads in more than is asked for, on both sides. */
static void evict_around(const esp_records *records, esp_str part) {
    if (!records->text.mapped) return;
    const size_t at = (size_t)(part.ptr - records->text.bytes.ptr);
    esp_file_evict(
        esp_str_slice(records->text.bytes, at - ESP_MIN(at, ESP_MAPPED_SLICE),
                      ESP_MIN(at + part.len + ESP_MAPPED_SLICE, records->text.bytes.len)));
}

static esp_status index_lines(esp_arena *arena, esp_records *records, esp_str text,
                              esp_error *err) {
    for (size_t start = 0, line = 1; start < text.len; line++) {
        size_t end = esp_str_find(text, ESP_STR("\n"), start);
        if (end == ESP_NOT_FOUND) end = text.len;
        esp_str content = esp_str_slice(text, start, end);
        if (start / ESP_MAPPED_SLICE != (end + 1) / ESP_MAPPED_SLICE)
            evict_around(records, content);
        start = end + 1;
        if (esp_str_ends(content, ESP_STR("\r"))) content.len--;
        if (content.len > ESP_MAX_RECORD)
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s, line %zu: over the limit of 64 MiB for a record; shorten or "
                            "split it",
                            records->name, line);
        if (esp_str_trim(content).len) ESP_PUSH(arena, records->index, (record){content, line});
    }
    return ESP_OK;
}

/* Gives the file's text, without a byte order mark. Parquet becomes JSON Lines. */
static esp_status read_text(esp_arena *arena, const char *path, const esp_monitor *monitor,
                            esp_records **out, esp_str *text, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    esp_records *records = *out;
    ESP_NEED(records->name =
                 esp_strdup(arena, esp_cstr(strcmp(path, "-") ? path : "standard input")));
    esp_arena *source;
    ESP_TRY(esp_arena_child(arena, &source, err));
    ESP_TRY(load(source, path, records, err));
    if (esp_is_parquet(records->text.bytes)) {
        ESP_TRY(convert_parquet(arena, records, monitor, err));
        esp_arena_clear(source);
    } else if (esp_str_starts(records->text.bytes, ESP_STR("\x1F\x8B"))) {
        ESP_TRY(unpack_gzip(arena, records, monitor, err));
        esp_arena_clear(source);
    }
    *text = records->text.bytes;
    if (esp_str_starts(*text, ESP_STR("\xEF\xBB\xBF"))) *text = esp_str_from(*text, 3);
    const char *problem = other_encoding(*text);
    return problem ? esp_fail(err, ESP_ERR_INPUT, "%s %s", records->name, problem) : ESP_OK;
}

static esp_status index_text(esp_arena *arena, esp_records *records, esp_str text, esp_error *err) {
    const char *problem = other_layout(text);
    if (problem) return esp_fail(err, ESP_ERR_INPUT, "%s %s", records->name, problem);
    ESP_TRY(index_lines(arena, records, text, err));
    if (records->index.len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no records; write one JSON object on each line",
                    records->name);
}

esp_status esp_records_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                            esp_records **out, esp_error *err) {
    esp_records *records;
    esp_str text;
    ESP_TRY(read_text(arena, path, monitor, &records, &text, err));
    ESP_TRY(index_text(arena, records, text, err));
    *out = records;
    return ESP_OK;
}

/* The name decides, and otherwise whether it starts as an object does. */
static bool is_json(const char *path, esp_str text) {
    esp_str name = esp_cstr(path);
    if (esp_str_ends(name, ESP_STR(".gz"))) name.len -= 3;
    if (esp_str_ends(name, ESP_STR(".txt"))) return false;
    if (esp_str_ends(name, ESP_STR(".json")) || esp_str_ends(name, ESP_STR(".jsonl"))) return true;
    text = esp_str_trim(text);
    return esp_str_starts(text, ESP_STR("{")) &&
           esp_str_starts(esp_str_trim(esp_str_from(text, 1)), ESP_STR("\""));
}

static esp_status check_plain(const esp_records *source, esp_str text, esp_error *err) {
    if (source->is_cut_short)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has a line over the limit of 64 MiB for a pipe; save it to a file",
                        source->name);
    const size_t valid = esp_utf8_valid_prefix(text);
    size_t line = 1;
    if (source->text.mapped) esp_file_evict(source->text.bytes);
    if (valid == text.len) return ESP_OK;
    for (size_t i = 0; i < valid; i++) line += text.ptr[i] == '\n';
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s, line %zu: the text is not UTF-8; convert it with iconv", source->name,
                    line);
}

esp_status esp_records_or_text(esp_arena *arena, const char *path, const esp_monitor *monitor,
                               esp_records **out, esp_str *text, esp_error *err) {
    esp_records *records;
    *out = NULL;
    ESP_TRY(read_text(arena, path, monitor, &records, text, err));
    if (!records->are_rows && !is_json(path, *text)) return check_plain(records, *text, err);
    *out = records;
    return index_text(arena, records, *text, err);
}

bool esp_records_are_rows(const esp_records *records) { return records->are_rows; }

size_t esp_records_count(const esp_records *records) { return records->index.len; }

esp_status esp_records_hash(const esp_records *records, esp_hash *hash, const esp_monitor *monitor,
                            esp_error *err) {
    if (records->text.mapped) return esp_hash_add_mapped(hash, records->text.bytes, monitor, err);
    esp_hash_add(hash, records->text.bytes);
    return ESP_OK;
}

size_t esp_records_memory(const esp_records *records) {
    /* The index doubled as it grew, and left its smaller selves in the arena. */
    return (records->text.mapped ? 0 : records->text.bytes.len) +
           sizeof(record) * (records->index.len + records->index.cap);
}

esp_status esp_records_get(const esp_records *records, size_t index, esp_arena *arena,
                           json_object **out, esp_error *err) {
    if (index >= records->index.len)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no record %zu; they count from 0 to %zu",
                        records->name, index, records->index.len - 1);
    esp_status status = esp_json_parse(arena, records->index.items[index].text, out, err);
    evict_around(records, records->index.items[index].text);
    if (!status && !json_object_is_type(*out, json_type_object))
        status = esp_fail(err, ESP_ERR_INPUT, "a record must be a JSON object, in braces");
    return esp_records_blame(records, index, status, err);
}

esp_status esp_records_blame(const esp_records *records, size_t index, esp_status status,
                             esp_error *err) {
    if (status)
        esp_error_prefix(err, "%s, %s %zu", records->name, records->are_rows ? "row" : "line",
                         records->index.items[index].line);
    return status;
}
