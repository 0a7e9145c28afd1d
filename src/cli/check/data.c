/* Takes each record through its method's own `read`, as training does before its first step. */
#include "base/encoding.h"
#include "cli/check/check.h"
#include "data/records/columns.h"
#include "methods/methods.h"
#include "role/record.h"
#include "train/corpus_feed.h"
#include "train/masking.h"

#include <inttypes.h>

/* What is odd in a record that can be learned. */
enum {
    SKIPPED,
    CUT,
    REPEATED,
    SEEN,
    SAME_SIDES,
    EMPTY_REPLY,
    NO_END,
    RAW,
    STRAY_SYSTEM,
    STRAY_TEXT,
    TESTED,
    ODDITIES
};
static const struct {
    const char *key, *text;
} oddities[ODDITIES] = {
    [SKIPPED] = {"skipped", "would be skipped, as a failed or empty episode is"},
    [CUT] = {"cut", "would be cut at the end of the context"},
    [REPEATED] = {"repeated", "would repeat an earlier one"},
    [SEEN] = {"in_training", "would also be trained on, so validation would flatter"},
    [SAME_SIDES] = {"same_sides", "would teach nothing, since chosen and rejected are the same"},
    [EMPTY_REPLY] = {"empty_reply", "would teach an empty reply"},
    [NO_END] = {"no_end_token", "would lack the end token, which teaches the model to stop"},
    [RAW] = {"raw", "would be learned as raw text, without the chat template (for a chat, give "
                    "\"messages\")"},
    [STRAY_SYSTEM] = {"unread_system", "would be learned without the \"system\" member (make it "
                                       "the first of \"messages\")"},
    [TESTED] = {"test_split", "would be learned, though of the test split"},
    [STRAY_TEXT] = {"unread_instruction",
                    "would be learned from \"text\", all of which carries loss (remove it, to "
                    "learn \"output\" as the reply to \"instruction\")"},
};

enum { MOST_MEMBERS = 24 };

typedef struct {
    cli_findings *f;
    esp_trainer *trainer;
    const esp_records *records;
    esp_set members;
    size_t member_counts[MOST_MEMBERS];
    cli_token_tally tally;
    esp_set digests;        /* of each record's tokens */
    const esp_set *trained; /* those of --data, if this is --eval-data */
    size_t refused, tokens_cut, counts[ODDITIES], firsts[ODDITIES];
} survey;

static void guess_use(const json_object *record, cli_data *data) {
    const bool is_chat = esp_record_chat_key(record) || esp_json_get(record, "completion");
    if (esp_json_get(record, "chosen"))
        data->method = "dpo";
    else if (esp_json_get(record, "answer_idx") || esp_json_get(record, "ground_truth"))
        data->env = "dialogue";
    else if (esp_json_get(record, "puzzles"))
        data->env = "game24";
    else if (esp_json_get(record, "answer") && !is_chat && !esp_json_get(record, "text"))
        data->env = "qa";
    else
        data->method = esp_json_get(record, "content") && !is_chat ? "lm" : "sft";
}

esp_status cli_data_open(cli_call *call, const char *path, bool is_corpus, cli_data *out,
                         esp_error *err) {
    json_object *first;
    esp_str text = {0};
    *out = (cli_data){path, .method = "lm"};
    if (esp_is_folder(path) || (is_corpus && !esp_is_plain_file(path))) return ESP_OK;
    const esp_corpus_config *corpus = CLI_CONFIG(call, esp_corpus_options);
    const esp_plain_rules rules = {
        is_corpus ? esp_column_name(call->arena, esp_cstr(corpus->text_field)) : NULL,
        corpus->keep_crlf, !is_corpus};
    const bool may_be_plain = is_corpus || (!cli_given(call, "method") && esp_is_plain_file(path));
    ESP_TRY(may_be_plain ? esp_records_or_text(call->arena, path, rules, call->monitor,
                                               &out->records, &text, err)
                         : esp_records_open(call->arena, path, call->monitor, &out->records, err));
    if ((out->is_plain = !out->records)) {
        out->bytes = text.len;
        out->lines = esp_line_ends(text) + (text.len && !esp_str_ends(text, ESP_STR("\n")));
        return ESP_OK;
    }
    out->method = NULL;
    guess_use(esp_records_get(out->records, 0, call->arena, &first, err) ? NULL : first, out);
    return ESP_OK;
}

/* "FILE, line 3" */
static const char *place_of(const esp_records *records, size_t index, esp_error *room) {
    *room = (esp_error){""};
    esp_records_blame(records, index, ESP_ERR_INPUT, room);
    room->message[strlen(room->message) - strlen(": ")] = '\0';
    return room->message;
}

static void count(survey *s, int oddity, size_t index, bool applies) {
    if (applies && !s->counts[oddity]++) s->firsts[oddity] = index;
}

static uint64_t digest_of(const esp_trace *trace) {
    uint64_t digest = 0;
    for (size_t i = 0; i < trace->branches.len; i++) {
        const esp_ids ids = trace->branches.items[i].ids;
        digest = esp_mix(digest, esp_fingerprint((esp_str){(const char *)ids.items,
                                                           ids.len * sizeof *ids.items}));
    }
    return digest;
}

static bool has_empty_reply(const esp_codec *codec, const esp_branch *b) {
    for (size_t i = 0; i < b->written.len; i++)
        if ((!i || b->turns.items[i] != b->turns.items[i - 1]) &&
            esp_codec_is_end(codec, b->ids.items[b->written.items[i]]))
            return true;
    return false;
}

static esp_status judge(survey *s, size_t index, const json_object *record, const esp_batch *batch,
                        bool is_cut, esp_error *err) {
    const esp_codec *codec = &s->trainer->lm->codec;
    const esp_sample *samples = batch->samples.items;
    const bool is_chat = esp_record_chat_key(record), is_episode = esp_is_episode(record);
    bool is_empty = false, is_endless = false;
    uint64_t digest = 0;
    count(s, SKIPPED, index, !batch->samples.len);
    if (!batch->samples.len) return ESP_OK;
    for (size_t i = 0; i < batch->items.len; i++) {
        const esp_branch *b = batch->items.items[i].branch;
        is_empty |= has_empty_reply(codec, b);
        is_endless |= !esp_codec_is_end(codec, b->ids.items[b->written.items[b->written.len - 1]]);
    }
    for (size_t i = 0; i < batch->samples.len; i++)
        digest = esp_mix(digest, digest_of(samples[i].trace));
    const esp_str key = {(const char *)&digest, sizeof digest};
    count(s, TESTED, index, !s->trained && esp_record_is_test(record));
    count(s, CUT, index, is_cut);
    count(s, REPEATED, index, esp_set_find(&s->digests, key) >= 0);
    count(s, SEEN, index, s->trained && esp_set_find(s->trained, key) >= 0);
    count(s, SAME_SIDES, index,
          batch->samples.len == 2 && digest_of(samples[0].trace) == digest_of(samples[1].trace));
    count(s, EMPTY_REPLY, index, is_empty);
    count(s, NO_END, index, is_endless && !is_cut && !esp_json_get(record, "ids"));
    count(s, RAW, index,
          !is_chat && esp_json_str(esp_json_get(record, "prompt")).ptr && codec->template &&
              !esp_template_is_default(codec->template) && !codec->plain &&
              (esp_json_str(esp_json_get(record, "completion")).ptr ||
               esp_json_str(esp_json_get(record, "chosen")).ptr));
    const json_object *chat =
        esp_json_get(record, is_chat ? esp_record_chat_key(record) : "prompt");
    const json_object *first = esp_json_len(chat) ? json_object_array_get_idx(chat, 0) : NULL;
    count(s, STRAY_SYSTEM, index,
          !is_episode && esp_json_str(esp_json_get(record, "system")).len &&
              !esp_str_equal(esp_json_str(esp_json_get(first, "role")), ESP_STR("system")));
    count(s, STRAY_TEXT, index,
          !is_chat && esp_json_get(record, "text") && esp_json_get(record, "instruction") &&
              esp_json_get(record, "output"));
    return esp_set_add(&s->digests, s->tally.arena, key, &(int32_t){0}, err);
}

static size_t tokens_past(const esp_trace *trace, int64_t context) {
    size_t past = 0;
    for (size_t i = 0; i < trace->branches.len; i++)
        past += ESP_MAX(trace->branches.items[i].ids.len, (size_t)context) - (size_t)context;
    return past;
}

/* It is first read with no end to the context, to learn what would be cut. */
static esp_status try_record(esp_arena *arena, survey *s, size_t index, json_object *record,
                             esp_error *err) {
    esp_trainer *t = s->trainer;
    esp_batch whole = {arena}, fitted = {arena};
    const int64_t context = t->lm->context;
    size_t cut = 0;
    t->lm->context = INT32_MAX;
    const esp_status status = t->method->read(t, record, &whole, err);
    t->lm->context = context;
    ESP_TRY(status);
    for (size_t i = 0; i < whole.samples.len; i++)
        cut += tokens_past(whole.samples.items[i].trace, context);
    if (cut) ESP_TRY(t->method->read(t, record, &fitted, err));
    const esp_batch *batch = cut ? &fitted : &whole;
    const bool is_shown = batch->samples.len && (int64_t)s->tally.shown < s->f->to_show;
    s->tokens_cut += cut;
    s->tally.shown += is_shown;
    for (size_t i = 0; i < batch->samples.len && i < whole.samples.len; i++) {
        esp_error place;
        ESP_TRY(cli_tally_trace(&s->tally, batch->samples.items[i].trace, err));
        if (!is_shown) continue;
        esp_error_set(&place, "%s%s", place_of(s->records, index, &place),
                      batch->samples.len != 2 ? ""
                      : i                     ? ", rejected"
                                              : ", chosen");
        cli_show_trace(s->f, &s->tally, t->lm, place.message, batch->samples.items[i].trace,
                       tokens_past(whole.samples.items[i].trace, context));
    }
    return judge(s, index, record, batch, cut, err);
}

static esp_status count_members(survey *s, json_object *record, esp_error *err) {
    json_object_object_foreach(record, key, value) {
        int32_t number = esp_set_find(&s->members, esp_cstr(key));
        if (value && number < 0 && s->members.keys.len < MOST_MEMBERS)
            ESP_TRY(esp_set_add(&s->members, s->tally.arena, esp_cstr(key), &number, err));
        if (value && number >= 0) s->member_counts[number]++;
    }
    return ESP_OK;
}

static bool is_tried(const esp_trainer *t) { return t->lm && t->method && t->method->read; }

static esp_status survey_record(esp_arena *arena, survey *s, size_t index, esp_error *err) {
    json_object *record;
    const bool is_text =
        s->trainer->method == &esp_method_lm || s->trainer->method == &esp_method_mlm;
    ESP_TRY((is_text ? esp_records_get_verbatim : esp_records_get)(s->records, index, arena,
                                                                   &record, err));
    ESP_TRY(count_members(s, record, err));
    const char *chat = esp_record_chat_key(record);
    const esp_status status = is_tried(s->trainer) ? try_record(arena, s, index, record, err)
                              : chat ? esp_record_messages(arena, esp_json_get(record, chat), chat,
                                                           &(esp_dialogue){0}, err)
                                     : ESP_OK;
    return esp_records_blame(s->records, index, status, err);
}

static void put_members(const survey *s, size_t total) {
    esp_buf list = {s->tally.arena};
    esp_put_open(&s->f->json, "members", '{');
    for (size_t i = 0; i < s->members.keys.len; i++) {
        const char *name = s->members.keys.items[i].ptr;
        esp_put_int(&s->f->json, name, (int64_t)s->member_counts[i]);
        esp_buf_printf(&list, "%s%s", i ? ", " : "", name);
        if (s->member_counts[i] < total) esp_buf_printf(&list, " (in %zu)", s->member_counts[i]);
    }
    esp_put_close(&s->f->json, '}');
    if (list.len) cli_findings_quote(s->f, "members", (esp_str){list.ptr, list.len});
}

static void put_oddities(const survey *s) {
    for (int i = 0; i < ODDITIES; i++) {
        esp_error place;
        esp_put_int(&s->f->json, oddities[i].key, (int64_t)s->counts[i]);
        if (s->counts[i])
            esp_warn(&s->f->monitor, "%zu record%s %s; %s %s", s->counts[i],
                     cli_plural(s->counts[i]), oddities[i].text,
                     s->counts[i] == 1 ? "it is" : "the first is",
                     place_of(s->records, s->firsts[i], &place));
    }
    esp_put_int(&s->f->json, "tokens_cut", (int64_t)s->tokens_cut);
    if (s->tokens_cut)
        cli_findings_fact(s->f, "cut", "%zu token%s, from %zu record%s", s->tokens_cut,
                          cli_plural(s->tokens_cut), s->counts[CUT], cli_plural(s->counts[CUT]));
    if (s->counts[SKIPPED]) cli_findings_fact(s->f, "skipped", "%zu", s->counts[SKIPPED]);
}

static esp_status survey_records(survey *s, esp_error *err) {
    cli_findings *f = s->f;
    const size_t total = esp_records_count(s->records);
    for (size_t i = 0; i < total; i++) {
        ESP_TRY(esp_check_stop(&f->monitor, err));
        const esp_status status = ESP_WITH_ARENA(survey_record, s, i, err);
        s->refused += status != ESP_OK;
        ESP_TRY(cli_findings_take(f, status, err));
        esp_report(&f->monitor, (esp_progress){"check", "records", (int64_t)i + 1, (int64_t)total});
    }
    cli_findings_fact(f, "format", "%s, %zu record%s", esp_records_format(s->records), total,
                      cli_plural(total));
    esp_put_text(&f->json, "format", esp_records_format(s->records));
    esp_put_int(&f->json, "records", (int64_t)total);
    esp_put_int(&f->json, "refused", (int64_t)s->refused);
    put_members(s, total);
    if (s->refused) cli_findings_fact(f, "refused", "%zu", s->refused);
    return ESP_OK;
}

static esp_status put_tokens(survey *s, esp_error *err) {
    cli_put_token_counts(s->f, &s->tally, s->trainer->lm->context);
    put_oddities(s);
    cli_put_samples(s->f, &s->tally);
    if (s->tally.learned || s->refused) return ESP_OK;
    return cli_findings_take(s->f, esp_fail(err, ESP_ERR_INPUT, "there is nothing to learn from"),
                             err);
}

static esp_status try_block(esp_arena *arena, survey *s, const esp_corpus *corpus, size_t index,
                            esp_error *err) {
    const esp_trainer *t = s->trainer;
    const esp_masking_config *masking = esp_options_get(t->options, &esp_masking_options);
    const esp_passage block = esp_corpus_block(corpus, index);
    esp_batch batch = {arena};
    ESP_TRY(t->lm->policy.model->config.encoder
                ? esp_batch_add_masked(&batch, &t->lm->codec, block, masking->mask_share,
                                       esp_training_masks(t->config->seed, 0, index), err)
                : esp_batch_add_passage(&batch, block, err));
    const char *place = esp_format(arena, "block %zu", index + 1);
    ESP_NEED(place);
    if ((int64_t)index < s->f->to_show)
        cli_show_trace(s->f, &s->tally, t->lm, place, batch.samples.items[0].trace, 0);
    return cli_tally_trace(&s->tally, batch.samples.items[0].trace, err);
}

static esp_status try_corpus(survey *s, esp_error *err) {
    esp_trainer *t = s->trainer;
    esp_corpus_feed feed;
    size_t blocks, used = 0;
    ESP_TRY(esp_corpus_feed_load(t, t->lm->policy.model->config.encoder, &feed, err));
    const size_t joined = esp_corpus_stream(feed.learned, &blocks).len;
    for (size_t i = 0; i < esp_corpus_count(feed.learned); i++) {
        ESP_TRY(esp_check_stop(t->monitor, err));
        ESP_TRY(ESP_WITH_ARENA(try_block, s, feed.learned, i, err));
        if (i < blocks) used += esp_corpus_block(feed.learned, i).len;
    }
    cli_put_token_counts(s->f, &s->tally, t->lm->context);
    esp_put_int(&s->f->json, "tokens_cut", (int64_t)(joined - used));
    if (joined > used)
        cli_findings_fact(s->f, "cut", "the last %zu, which fill no block", joined - used);
    cli_put_samples(s->f, &s->tally);
    return ESP_OK;
}

static esp_status check_held_out(const survey *learned, esp_error *err) {
    esp_trainer *t = learned->trainer;
    survey s = {learned->f, t, .tally = {t->arena}, .trained = &learned->digests};
    esp_records *records;
    const esp_status status =
        esp_records_open(t->arena, t->config->eval_data, t->monitor, &records, err);
    if (status) return cli_findings_take(s.f, status, err);
    s.records = records;
    s.tally.shown = (size_t)s.f->to_show;
    cli_findings_begin(s.f, "eval_data", "Validation data", t->config->eval_data);
    ESP_TRY(survey_records(&s, err));
    if (is_tried(t)) ESP_TRY(put_tokens(&s, err));
    return cli_findings_end(s.f, err);
}

static void warn_of_members(const survey *s, const cli_data *data) {
    const esp_trainer *t = s->trainer;
    bool has_main = false;
    for (size_t i = 0; i < s->members.keys.len; i++)
        has_main |= esp_column_is_main(s->members.keys.items[i]);
    if (t->method == &esp_method_sft && !is_tried(t) && !has_main && !s->refused)
        esp_warn(&s->f->monitor, "sft reads none of these members; name them \"messages\", "
                                 "\"text\", or \"prompt\" and \"completion\"");
    if (!t->method && data->env && !strcmp(data->env, "qa") &&
        esp_set_find(&s->members, ESP_STR("context")) >= 0)
        esp_warn(&s->f->monitor, "qa: does not show the model \"context\"; put it in the question");
}

esp_status cli_check_data(cli_findings *f, esp_trainer *t, const cli_data *data, esp_error *err) {
    const bool is_corpus = t->method == &esp_method_lm || t->method == &esp_method_mlm;
    survey s = {f, t, data->records, .tally = {t->arena}};
    cli_findings_begin(f, "data", "Data", data->path);
    if (data->records) ESP_TRY(survey_records(&s, err));
    if (data->records) warn_of_members(&s, data);
    if (data->is_plain) {
        cli_findings_fact(f, "format", "plain text, %zu bytes in %zu line%s", data->bytes,
                          data->lines, cli_plural(data->lines));
        esp_put_text(&f->json, "format", "plain text");
    }
    if (t->method) {
        cli_findings_fact(f, "method", "%s", t->method->name);
        esp_put_text(&f->json, "method", t->method->name);
    }
    if (is_corpus && t->lm) {
        if (!s.refused) ESP_TRY(cli_findings_take(f, try_corpus(&s, err), err));
    } else if (is_tried(t) && data->records) {
        ESP_TRY(put_tokens(&s, err));
    } else if (t->method) {
        cli_findings_fact(f, "tokens",
                          is_corpus || t->method->read
                              ? "not tried; a local --model shows which carry loss"
                              : "not tried; sft, dpo, lm and mlm show theirs");
    }
    ESP_TRY(cli_findings_end(f, err));
    return t->config->eval_data && !is_corpus ? check_held_out(&s, err) : ESP_OK;
}
