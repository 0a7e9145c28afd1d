#include "data/records/input.h"

#include "base/encoding.h"
#include "base/file.h"
#include "data/parquet/parquet.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define LARGEST_STREAM ((size_t)2 << 30)
enum { HEAD = 8, PART = 65536, GREATEST_RATIO = 500 };

/* Each input has an arena of its own, which is cleared once another has taken all its bytes. */
static esp_status new_input(esp_arena *parent, esp_input like, esp_input **out, esp_error *err) {
    ESP_TRY(esp_arena_child(parent, &like.arena, err));
    ESP_TRY(esp_spool_new(like.arena, &like.bytes, err));
    ESP_NEED(*out = esp_arena_copy(parent, &like, 1, sizeof like));
    return ESP_OK;
}

static esp_status end_input(esp_input *in, esp_error *err) {
    if (in->source) esp_arena_clear(in->source->arena);
    in->more = NULL;
    return esp_spool_rest(in->bytes, err);
}

static esp_status read_more(esp_arena *scratch, esp_input *in, size_t end, esp_error *err) {
    for (; in->more && esp_spool_len(in->bytes) < end; esp_arena_clear(scratch)) {
        ESP_TRY(esp_check_stop(in->monitor, err));
        ESP_TRY(in->more(in, scratch, err));
    }
    return ESP_OK;
}

esp_status esp_input_view(esp_input *in, size_t at, size_t len, esp_arena *arena, esp_str *out,
                          esp_error *err) {
    if (in->more) ESP_TRY(ESP_WITH_ARENA(read_more, in, at + len, err));
    return esp_spool_view(in->bytes, at, len, arena, out, err);
}

static esp_status more_of_stream(esp_input *in, esp_arena *scratch, esp_error *err) {
    (void)scratch;
    char part[PART];
    if (esp_spool_len(in->bytes) >= LARGEST_STREAM)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is over the limit of 2 GiB for a pipe; save it to a file", in->name);
    const ssize_t got = read(*(int *)in->state, part, sizeof part);
    if (got < 0) return errno == EINTR ? ESP_OK : esp_fail_errno(err, "read", in->name);
    return got ? esp_spool_add(in->bytes, (esp_str){part, (size_t)got}, err) : end_input(in, err);
}

static void close_file(void *fd) {
    if (*(int *)fd >= 0) close(*(int *)fd);
}

/* A smaller file is copied, so that editing it cannot disturb a run. */
static esp_status open_file(esp_input *in, const char *path, esp_error *err) {
    const bool is_standard = !strcmp(path, "-");
    struct stat info;
    int *fd;
    ESP_ALLOC(in->arena, fd, 1);
    *fd = is_standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (*fd < 0) return esp_fail_errno(err, "read", path);
    const bool is_file = !is_standard && !fstat(*fd, &info) && S_ISREG(info.st_mode);
    in->is_in_place = is_file && (size_t)info.st_size > ESP_SPOOL_IN_MEMORY;
    if (in->is_in_place)
        return esp_spool_of_file(in->arena, *fd, in->name, (size_t)info.st_size, &in->bytes, err);
    in->state = fd;
    in->more = more_of_stream;
    if (is_standard) return ESP_OK;
    ESP_TRY(esp_arena_defer(in->arena, close_file, fd, err));
    if (!is_file) return ESP_OK;
    ESP_TRY(ESP_WITH_ARENA(read_more, in, SIZE_MAX, err));
    close_file(fd); /* a run may have hundreds of these */
    *fd = -1;
    return ESP_OK;
}

/* A file may hold several members, one after another. */
static esp_status inflate_part(esp_input *in, esp_str packed, esp_error *err) {
    z_stream *z = in->state;
    unsigned char part[PART];
    z->next_in = (unsigned char *)packed.ptr;
    z->avail_in = (unsigned)packed.len;
    z->next_out = part;
    z->avail_out = sizeof part;
    const int code = inflate(z, Z_NO_FLUSH);
    ESP_NEED(code != Z_MEM_ERROR);
    if (code != Z_OK && code != Z_STREAM_END)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is a gzip file that is damaged or cut short; copy it again", in->name);
    in->taken += packed.len - z->avail_in;
    if (code == Z_STREAM_END) inflateReset(z);
    return esp_spool_add(in->bytes, (esp_str){(char *)part, sizeof part - z->avail_out}, err);
}

/* Goes a long way at once, so that a bomb is refused before any of it is indexed. */
static esp_status more_of_gzip(esp_input *in, esp_arena *scratch, esp_error *err) {
    const size_t half = ESP_SPOOL_IN_MEMORY / 2, end = esp_spool_len(in->bytes) + 2 * half;
    size_t start = 0; /* of what gives the second half */
    for (; esp_spool_len(in->bytes) <= end; esp_arena_clear(scratch)) {
        esp_str packed;
        if (esp_spool_len(in->bytes) <= end - half) start = in->taken;
        ESP_TRY(esp_input_view(in->source, in->taken, PART / 4, scratch, &packed, err));
        const bool is_between = !((z_stream *)in->state)->total_in;
        if (is_between && !packed.len) return end_input(in, err);
        size_t zeros = 0; /* which fill the last block of a tape or a pipe */
        while (is_between && zeros < packed.len && !packed.ptr[zeros]) zeros++;
        in->taken += zeros;
        if (!zeros) ESP_TRY(inflate_part(in, packed, err));
    }
    if ((in->taken - start) * GREATEST_RATIO >= half) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s unpacks to over 64 MiB, and over the limit of %d times its size; if that "
                    "is meant, unpack it with gunzip",
                    in->name, GREATEST_RATIO);
}

static void end_inflater(void *stream) { inflateEnd(stream); }

static esp_status start_gzip(esp_input *in, esp_error *err) {
    enum { GZIP_WINDOW = 16 + MAX_WBITS };
    z_stream *z;
    ESP_ALLOC(in->arena, z, 1);
    ESP_NEED(inflateInit2(z, GZIP_WINDOW) == Z_OK);
    in->state = z;
    in->more = more_of_gzip;
    return esp_arena_defer(in->arena, end_inflater, z, err);
}

static esp_status more_of_wide(esp_input *in, esp_arena *scratch, esp_error *err) {
    const char *encoding = in->state;
    esp_buf text = {scratch};
    esp_str part;
    ESP_TRY(esp_input_view(in->source, in->taken, PART, scratch, &part, err));
    const size_t len = part.len;
    if (!len) return end_input(in, err);
    ESP_TRY_AT(esp_convert(encoding, &part, &text, err), err, "%s", in->name);
    if (part.len == len) return esp_fail_wide(err, in->name, encoding);
    in->taken += len - part.len;
    return esp_spool_add(in->bytes, (esp_str){text.ptr, text.len}, err);
}

static esp_status more_of_copy(esp_input *in, esp_arena *scratch, esp_error *err) {
    esp_str part;
    ESP_TRY(esp_input_view(in->source, in->taken, ESP_MAPPED_SLICE, scratch, &part, err));
    in->taken += part.len;
    return part.len ? esp_spool_add(in->bytes, part, err) : end_input(in, err);
}

/* Makes *in an input that has no bytes yet, and whose source is the old one. */
static esp_status wrap(esp_arena *arena, esp_input **in, esp_error *err) {
    return new_input(arena, (esp_input){(*in)->name, .monitor = (*in)->monitor, .source = *in}, in,
                     err);
}

static esp_status take_whole(esp_arena *arena, esp_input *in, esp_contents *out, esp_error *err) {
    if (in->is_in_place) {
        ESP_TRY(wrap(arena, &in, err));
        in->more = more_of_copy;
    }
    ESP_TRY(ESP_WITH_ARENA(read_more, in, SIZE_MAX, err));
    return esp_spool_finish(in->bytes, out, err);
}

typedef struct {
    esp_input *rows;
    esp_contents file;
    size_t since_eviction;
} conversion;

static esp_status add_row(void *context, esp_str line, esp_error *err) {
    conversion *c = context;
    ESP_TRY(esp_check_stop(c->rows->monitor, err));
    c->since_eviction += line.len;
    if (c->file.mapped && c->since_eviction > ESP_MAPPED_SLICE) {
        esp_file_evict(c->file.bytes);
        c->since_eviction = 0;
    }
    return esp_spool_add(c->rows->bytes, line, err);
}

/* Rows are unpacked once, as training visits them in random order and a page holds thousands. */
static esp_status unpack_parquet(esp_arena *scratch, esp_input *in, esp_error *err) {
    conversion c = {in};
    in->are_rows = true;
    ESP_TRY(take_whole(scratch, in->source, &c.file, err));
    ESP_TRY(esp_parquet_rows(scratch, in->name, c.file.bytes, add_row, &c, err));
    if (esp_spool_len(in->bytes)) return end_input(in, err);
    return esp_fail(err, ESP_ERR_INPUT, "%s has no rows; name a file that has some", in->name);
}

static esp_status refuse_others(const char *name, esp_str head, esp_error *err) {
    static const char *const kinds[][2] = {
        {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it with unzstd"},
        {"\xFD\x37zXZ", "is compressed with xz; unpack it with unxz"},
        {"PK\3\4", "is a workbook or a zip archive; save the sheet as CSV, or unpack it"},
        {"\xD0\xCF\x11\xE0", "is an Excel or Word file; save it as CSV or as text"},
        {"\xFF\xFF\xFF\xFF", "is an Arrow stream; save it as Parquet"},
        {"ARROW1", "is an Arrow file; save it as Parquet"}};
    for (size_t i = 0; i < ESP_COUNT(kinds); i++)
        if (esp_str_starts(head, esp_cstr(kinds[i][0])))
            return esp_fail(err, ESP_ERR_INPUT, "%s %s", name, kinds[i][1]);
    if (esp_str_starts(head, ESP_STR("BZh")) && head.len > 4 && /* then its level */
        esp_str_starts(esp_str_from(head, 4), ESP_STR("1AY")))
        return esp_fail(err, ESP_ERR_INPUT, "%s is compressed with bzip2; unpack it with bunzip2",
                        name);
    return ESP_OK;
}

esp_status esp_input_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                          esp_input **out, esp_error *err) {
    const char *name = esp_strdup(arena, esp_cstr(strcmp(path, "-") ? path : "standard input"));
    esp_str head;
    ESP_NEED(name);
    ESP_TRY(new_input(arena, (esp_input){name, .monitor = monitor}, out, err));
    ESP_TRY(open_file(*out, path, err));
    ESP_TRY(esp_input_view(*out, 0, HEAD, arena, &head, err));
    if (esp_str_starts(head, ESP_STR("\x1F\x8B"))) {
        ESP_TRY(wrap(arena, out, err));
        ESP_TRY(start_gzip(*out, err));
        ESP_TRY(esp_input_view(*out, 0, HEAD, arena, &head, err));
    }
    ESP_TRY(refuse_others(name, head, err));
    const char *wide = esp_wide_encoding(head, &(*out)->mark);
    if (!wide && !esp_is_parquet(head)) return ESP_OK;
    ESP_TRY(wrap(arena, out, err));
    if (!wide) return ESP_WITH_ARENA(unpack_parquet, *out, err);
    (*out)->taken = (*out)->source->mark;
    (*out)->state = (void *)wide;
    (*out)->more = more_of_wide;
    return ESP_OK;
}

/* A part of the text that does not end inside a character or a line's end. */
static esp_str next_part(esp_str text) {
    if (text.len <= ESP_MAPPED_SLICE) return text;
    text.len = ESP_MAPPED_SLICE;
    text.len -= esp_utf8_unfinished(text);
    text.len += text.ptr[text.len - 1] == '\r' && text.ptr[text.len] == '\n';
    return text;
}

static esp_status decode_part(esp_arena *scratch, esp_str part, bool is_western, bool has_return,
                              esp_spool *out, esp_error *err) {
    if (is_western) ESP_TRY(esp_from_western(scratch, &part, err));
    if (has_return) ESP_TRY(esp_unify_lines(scratch, &part, err));
    return esp_spool_add(out, part, err);
}

esp_status esp_input_text(esp_input *in, bool keeps_returns, esp_arena *arena, esp_str *out,
                          esp_error *err) {
    esp_survey survey = {.utf8_line = in->mark > 0};
    bool is_western, has_return = false;
    esp_contents all;
    esp_spool *decoded;
    ESP_TRY(take_whole(arena, in, &all, err));
    *out = esp_str_from(all.bytes, in->mark);
    for (size_t at = 0, line = 1; at < out->len;) {
        const esp_str part = next_part(esp_str_from(*out, at));
        esp_survey_add(&survey, part, line);
        has_return = has_return || (!keeps_returns && memchr(part.ptr, '\r', part.len));
        line += esp_line_ends(part);
        at += part.len;
        if (all.mapped) esp_file_evict(part);
    }
    ESP_TRY(esp_survey_judge(&survey, in->name, in->monitor, &is_western, err));
    if (!is_western && !has_return) return ESP_OK;
    ESP_TRY(esp_spool_new(arena, &decoded, err));
    for (esp_str part; out->len; *out = esp_str_from(*out, part.len)) {
        part = next_part(*out);
        ESP_TRY_AT(ESP_WITH_ARENA(decode_part, part, is_western, has_return, decoded, err), err,
                   "%s", in->name);
        if (all.mapped) esp_file_evict(part);
    }
    ESP_TRY(esp_spool_finish(decoded, &all, err));
    *out = all.bytes;
    return ESP_OK;
}
