/* Language modelling on the blocks of a corpus. */
#include "methods/methods.h"
#include "methods/sft.h"
#include "train/course.h"

#include <math.h>

typedef struct {
    esp_course course;
    esp_batch *log; /* of the step under way */
} modelling;

/* A corpus as a supply whose batches are as large as a step's. */
typedef struct {
    const esp_corpus *corpus;
    const char *name;
    size_t each; /* blocks in an item */
} shelf;

static esp_status read_item(esp_trainer *t, const void *context, size_t index, esp_batch *batch,
                            esp_error *err) {
    (void)t;
    const shelf *s = context;
    const size_t end = ESP_MIN((index + 1) * s->each, esp_corpus_count(s->corpus));
    for (size_t i = index * s->each; i < end; i++)
        ESP_TRY(esp_batch_add_passage(batch, esp_corpus_block(s->corpus, i), err));
    return ESP_OK;
}

static esp_status blame(const void *context, size_t index, esp_status status, esp_error *err) {
    const shelf *s = context;
    if (status) esp_error_prefix(err, "%s, block %zu", s->name, index * s->each + 1);
    return status;
}

static esp_supply supply_of(const shelf *s) {
    return (esp_supply){s, (esp_corpus_count(s->corpus) + s->each - 1) / s->each, read_item, blame};
}

static shelf shelf_of(const modelling *m, const esp_corpus *corpus, const char *name) {
    return (shelf){corpus, name, (size_t)m->course.config->accumulation_steps};
}

static esp_status start(esp_trainer *t, void **state, esp_error *err) {
    modelling *m;
    ESP_ALLOC(t->arena, m, 1);
    *state = m;
    return esp_course_load(t, false, &m->course, err);
}

static esp_status check(esp_trainer *t, void *state, esp_hash *hash, esp_error *err) {
    const modelling *m = state;
    const shelf learned = shelf_of(m, m->course.learned, t->config->data);
    ESP_TRY(esp_course_open(t, &m->course, hash, err));
    return esp_feed_check(t, learned.name, supply_of(&learned), true, err);
}

static esp_status gather(esp_trainer *t, void *state, esp_batch *batch, esp_error *err) {
    modelling *m = state;
    esp_indices blocks;
    m->log = batch;
    ESP_TRY(esp_course_draw(t, &m->course, batch->arena, &blocks, err));
    for (size_t i = 0; i < blocks.len; i++)
        ESP_TRY(esp_batch_add_passage(
            batch, esp_corpus_block(m->course.learned, (size_t)blocks.items[i]), err));
    return ESP_OK;
}

static esp_status stepped(esp_trainer *t, void *state, esp_batch *batch, esp_error *err) {
    (void)t, (void)state, (void)err;
    const double loss = *esp_batch_metric(batch, "loss");
    *esp_batch_metric(batch, "perplexity") = exp(loss);
    return ESP_OK;
}

static esp_status validate(esp_trainer *t, void *state, double *loss, esp_error *err) {
    const modelling *m = state;
    const shelf held_out = shelf_of(m, m->course.held_out, t->config->eval_data);
    ESP_TRY(esp_feed_loss(t, supply_of(&held_out), loss, err));
    *esp_batch_metric(m->log, "eval_perplexity") = exp(*loss);
    return ESP_OK;
}

static const char *const defaults[] = {"lora_rank",    "0",    "schedule", "cosine",
                                       "weight_decay", "0.01", NULL};

const esp_method esp_method_lm = {
    .name = "lm",
    .help = "Predicts each next token of a corpus: text, records or a Hub data set.",
    .options = (const esp_option_group *const[]){ESP_COURSE_OPTIONS, NULL},
    .defaults = defaults,
    .start = start,
    .open = check,
    .validate = validate,
    .gather = gather,
    .weigh = esp_sft_weigh,
    .loss = esp_sft_loss,
    .stepped = stepped,
};
