/* Reading text, ids and chats out of a record. */
#pragma once

#include "role/codec.h"

/* Appends a list of OpenAI-style messages; `key` is what the record calls it. A message's "think"
 * becomes a think block before its content. */
esp_status esp_record_messages(esp_arena *arena, json_object *list, const char *key,
                               esp_dialogue *out, esp_error *err);
/* One message's text, with its parts joined. */
esp_status esp_record_content(esp_arena *arena, json_object *message, esp_str *out, esp_error *err);
/* A record's "prompt" or "question" and its "answer", or those that its chat holds. Either may be
 * absent. */
esp_status esp_record_question(esp_arena *arena, const json_object *record, esp_str *question,
                               json_object **answer, esp_error *err);
/* Writes a message, as an item of a list. */
void esp_put_message(esp_buf *out, const char *role, esp_str content);
/* The codec, with the record's `tools` among its template's variables. */
esp_status esp_record_codec(const esp_codec *codec, esp_arena *arena, json_object *record,
                            const esp_codec **out, esp_error *err);
/* Appends a list of ids that the model has. */
esp_status esp_record_id_list(const esp_codec *codec, esp_arena *arena, json_object *list,
                              const char *key, esp_ids *out, esp_error *err);
/* The ids of a record's `ids`, `messages`, `text` or `prompt`. */
esp_status esp_record_ids(const esp_codec *codec, esp_arena *arena, json_object *record,
                          bool generation_prompt, esp_ids *out, esp_error *err);
/* Fails, with the remedy, if `len` tokens do not fit. */
esp_status esp_check_context(size_t len, int64_t context, const char *remedy, esp_error *err);

/* The member that holds a record's chat, or NULL. ATPO's cold-start files have the singular. */
const char *esp_record_chat_key(const json_object *record);
/* Whether its "split" is test. */
bool esp_record_is_test(const json_object *record);
