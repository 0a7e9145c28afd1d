#include "env/dialogue/casebook.h"

#include "env/dialogue/generated.h"
#include "env/half.h"

enum { MOST_REPORTED = 100 /* since a file of something else has nothing but bad cases */ };

static esp_status read_case(const esp_records *records, size_t index, esp_arena *arena,
                            json_object **record, esp_case *out, esp_error *err) {
    ESP_TRY(esp_records_get(records, index, arena, record, err));
    return esp_records_blame(records, index, esp_case_read(arena, *record, out, err), err);
}

static esp_status add_case(esp_arena *scratch, esp_casebook *book, esp_arena *arena, size_t index,
                           esp_error *err) {
    json_object *record;
    ESP_TRY(read_case(book->records, index, scratch, &record, &(esp_case){0}, err));
    return esp_records_blame(book->records, index,
                             esp_splits_add(&book->splits, arena, record, index, err), err);
}

static esp_status add_cases(esp_casebook *book, esp_arena *arena, esp_error *err) {
    const esp_monitor *monitor = book->splits.monitor;
    const size_t count = esp_records_count(book->records);
    size_t skipped = 0;
    esp_error first = {""};
    for (size_t i = 0; i < count; i++) {
        ESP_TRY(esp_check_stop(monitor, err));
        const esp_status status = ESP_WITH_ARENA(add_case, book, arena, i, err);
        if (status != ESP_ERR_INPUT) ESP_TRY(status);
        if (status && !skipped) first = *err;
        if (status && skipped++ < MOST_REPORTED) esp_warn(monitor, "%s", err->message);
    }
    if (skipped == count)
        return esp_fail(err, ESP_ERR_INPUT, "no case is usable; the first: %s", first.message);
    if (skipped)
        esp_warn(monitor, "%s: skipped %zu of %zu cases as empty or malformed%s", book->splits.path,
                 skipped, count, skipped > MOST_REPORTED ? "; only the first are listed" : "");
    return ESP_OK;
}

esp_status esp_casebook_open(esp_arena *arena, const char *name, const esp_monitor *monitor,
                             esp_casebook *out, esp_error *err) {
    esp_records *records;
    *out = (esp_casebook){.splits = {name, "cases", monitor}};
    if (!strcmp(name, ESP_GENERATED)) return ESP_OK;
    ESP_TRY(esp_records_open(arena, name, monitor, &records, err));
    out->records = records;
    return add_cases(out, arena, err);
}

esp_status esp_casebook_count(esp_casebook *book, esp_split split, int64_t *out, esp_error *err) {
    if (book->records) return esp_splits_count(&book->splits, split, out, err);
    *out = esp_generated_count(split);
    return ESP_OK;
}

esp_status esp_casebook_find(esp_casebook *book, esp_task task, size_t *id, esp_error *err) {
    if (book->records) return esp_splits_find(&book->splits, task, id, err);
    ESP_TRY(esp_task_check(task, esp_generated_count(task.split), "dialogue:" ESP_GENERATED, err));
    *id = esp_generated_find(task.split, task.index);
    return ESP_OK;
}

esp_status esp_casebook_get(const esp_casebook *book, size_t id, esp_arena *arena, esp_case *out,
                            esp_error *err) {
    json_object *record;
    return book->records ? read_case(book->records, id, arena, &record, out, err)
                         : esp_generated_case(arena, id, true, out, err);
}

static esp_status write_case(esp_arena *arena, esp_casebook *book, esp_task task, int64_t number,
                             esp_writer *writer, esp_error *err) {
    size_t id;
    esp_case c;
    esp_buf b = {arena};
    esp_str line;
    ESP_TRY(esp_check_stop(book->splits.monitor, err));
    ESP_TRY(esp_casebook_find(book, task, &id, err));
    ESP_TRY(book->records ? esp_casebook_get(book, id, arena, &c, err)
                          : esp_generated_case(arena, id, false, &c, err));
    esp_put_open(&b, NULL, '{');
    esp_put_int(&b, "index", number);
    if (!book->records || book->splits.named) esp_put_text(&b, "split", esp_split_name(task.split));
    esp_case_put(&b, &c);
    esp_buf_text(&b, "}\n");
    ESP_TRY(esp_buf_finish(&b, &line, err));
    return esp_writer_add(writer, line, err);
}

esp_status esp_casebook_write(esp_casebook *book, esp_half half, esp_writer *writer,
                              int64_t *written, esp_error *err) {
    *written = 0;
    for (esp_split split = ESP_SPLIT_TRAIN; split <= ESP_SPLIT_TEST; split++) {
        const esp_half part = split == ESP_SPLIT_TRAIN ? half : ESP_BOTH_HALVES;
        int64_t count =
            book->records ? (int64_t)book->splits.records[split].len : esp_generated_count(split);
        ESP_TRY(esp_half_count(part, count, book->splits.path, &count, err));
        for (int64_t i = 0; i < count; i++) {
            const esp_task task = {split, esp_half_task(part, i)};
            ESP_TRY(ESP_WITH_ARENA(write_case, book, task, (*written)++, writer, err));
        }
    }
    return ESP_OK;
}
