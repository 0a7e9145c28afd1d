#include "data/records/objects.h"

#include "base/encoding.h"

typedef enum { CLOSED, OPEN, BROKEN } ending;

/* Follows the brackets of the object that starts the text. *len is how far that went. */
static ending follow(esp_str text, size_t *len) {
    size_t depth = 0, at = 0;
    ending found = OPEN;
    for (char last = '\0'; at < text.len && found == OPEN; at++) {
        const char c = text.ptr[at];
        if (c == '"') {
            for (at++; at < text.len && text.ptr[at] != '"' && text.ptr[at] != '\n'; at++)
                at += text.ptr[at] == '\\';
            if (at < text.len && text.ptr[at] == '\n') found = BROKEN;
        } else if (c == '{' || c == '[') {
            if (last == '}') found = BROKEN; /* the next record has begun */
            depth++;
        } else if ((c == '}' || c == ']') && !--depth) {
            found = CLOSED;
        }
        if ((unsigned char)c > ' ') last = c;
    }
    *len = ESP_MIN(at, text.len);
    return found;
}

static size_t space_at(esp_str text) {
    size_t len = 0;
    while (len < text.len && text.ptr[len] && strchr(" \t\r\n", text.ptr[len])) len++;
    return len;
}

/* The object starts on a line that does not end it. */
static void cut_spread(esp_lines_layout *layout, esp_cut *cut, bool is_indented) {
    size_t len;
    const ending found = follow(cut->text, &len);
    if (found == OPEN && !cut->is_last) {
        cut->len = 0;
    } else if (found == CLOSED || is_indented) {
        len += esp_line_end(esp_str_from(cut->text, len));
        cut->len = len < cut->text.len || cut->is_last ? len : 0;
    } else {
        layout->searched = len;
    }
}

esp_status esp_cut_line(void *object, esp_cut *cut, esp_error *err) {
    (void)err;
    esp_lines_layout *layout = object;
    while (cut->len < cut->text.len &&
           (cut->text.ptr[cut->len] == '\n' || cut->text.ptr[cut->len] == '\r'))
        cut->len++;
    if (!cut->len) {
        const size_t end = esp_line_end(cut->text);
        const esp_str line = esp_str_trim(esp_str_slice(cut->text, 0, end));
        if (end == cut->text.len && !cut->is_last) return ESP_OK;
        cut->len = end;
        cut->is_record = line.len;
        if (line.len && *line.ptr == '{' && line.ptr[line.len - 1] != '}' && !layout->searched)
            cut_spread(layout, cut, line.len == 1);
    }
    layout->searched -= ESP_MIN(layout->searched, cut->len);
    return ESP_OK;
}

static esp_status cut_object(esp_array_layout *layout, esp_cut *cut, esp_error *err) {
    size_t len;
    const ending found = follow(cut->text, &len);
    if (found == OPEN && !cut->is_last) return ESP_OK;
    if (found != CLOSED)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the record that starts here is not closed; look for a missing quote, "
                        "comma or bracket, or copy the file again");
    layout->place = ESP_AFTER_ITEM;
    cut->len = len;
    cut->is_record = true;
    return ESP_OK;
}

esp_status esp_cut_item(void *object, esp_cut *cut, esp_error *err) {
    static const char *const wanted[] = {
        [ESP_BEFORE_ARRAY] = "a JSON array must start with [",
        [ESP_BEFORE_ITEM] = "a record must be a JSON object, in braces",
        [ESP_AFTER_ITEM] = "a comma or ] must follow a record in a JSON array",
        [ESP_AFTER_ARRAY] = ("more follows the JSON array; write one array, or one object on each "
                             "line, such as {\"messages\": [...]}")};
    esp_array_layout *layout = object;
    const char c = *cut->text.ptr;
    if ((cut->len = space_at(cut->text))) return ESP_OK;
    if (c == '{' && layout->place == ESP_BEFORE_ITEM) return cut_object(layout, cut, err);
    if ((c == '[' && layout->place == ESP_BEFORE_ARRAY) ||
        (c == ',' && layout->place == ESP_AFTER_ITEM))
        layout->place = ESP_BEFORE_ITEM;
    else if (c == ']' && (layout->place == ESP_BEFORE_ITEM || layout->place == ESP_AFTER_ITEM))
        layout->place = ESP_AFTER_ARRAY;
    else
        return esp_fail(err, ESP_ERR_INPUT, "%s", wanted[layout->place]);
    cut->len = 1;
    return ESP_OK;
}

esp_status esp_array_finish(const esp_array_layout *layout, esp_error *err) {
    if (layout->place == ESP_AFTER_ARRAY) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the JSON array is cut off; add its ], or copy it again");
}
