#include "train/trainer.h"

#define FIELD(f) ESP_FIELD(esp_train_config, f)
static const esp_option options[] = {
    {FIELD(method), .value = "NAME", .help = "The training method."},
    {FIELD(data), .input = true, .value = "FILE", .incidental = true,
     .help = "The records that an offline method learns from, or a thinker's sub-tasks."},
    {FIELD(out), .value = "RUN", .incidental = true, .help = "The run's folder."},
    {FIELD(resume), .incidental = true,
     .help = "Continues the run from its last checkpoint. Options left out are the run's own."},
    {FIELD(seed), .initial = "0", .max = 1e18, .help = "Decides every random choice."},
    {FIELD(steps), .initial = "0", .max = 1e9, .incidental = true,
     .help = "The run's length in batches; 0 takes it from --epochs."},
    {FIELD(epochs), .initial = "0", .max = 1e6, .incidental = true,
     .help = "The run's length in passes over the records or tasks. With neither, it is one pass "
             "over records, or 100 steps in an environment."},
    {FIELD(sampled_tokens), .initial = "0", .max = 1e18, .incidental = true,
     .help = "Ends the run with the step that brings its sampled tokens to this many, unless "
             "--steps or --epochs ends it sooner; 0 is off."},
    {FIELD(batch_size), .initial = "8", .min = 1, .max = 1e6,
     .help = "Tasks or records in each step."},
    {FIELD(updates), .initial = "1", .min = 1, .max = 1000,
     .help = "Passes over each batch, each with an optimiser update."},
    {FIELD(importance_cap), .initial = "2", .min = 1, .max = 1e6,
     .help = "The most that a sampled token's weight may grow where a GPU scores it higher than it "
             "sampled it."},
    {FIELD(shuffle), .initial = "true", .help = "Takes records and tasks in a random order."},
    {FIELD(overlong), .initial = "refuse", .choices = "refuse|truncate",
     .help = "What happens to a record that does not fit the context."},
    {FIELD(micro_batch_tokens), .initial = "0", .max = 1e8, .incidental = true,
     .help = "Gradients accumulate over trees of at most this many tokens; 0 chooses by --memory. "
             "It changes only their rounding."},
    {FIELD(save_every), .initial = "50", .max = 1e9, .incidental = true,
     .help = "Steps between checkpoints; 0 saves only at the end and on an interruption."},
    {FIELD(keep_checkpoints), .initial = "3", .min = 1, .max = 1e9, .incidental = true,
     .help = "How many of the newest checkpoints stay."},
    {FIELD(episodes_every), .initial = "1", .min = 1, .max = 1e9, .incidental = true,
     .help = "The run keeps the episodes and trees of one step in this many, from the first."},
    {FIELD(eval_every), .initial = "0", .max = 1e9, .incidental = true,
     .help = "Steps between validations. The last step has one too, if there is a source."},
    {FIELD(eval_env), .value = "E", .incidental = true,
     .help = "Validates on this environment's dev split; by default on the one trained on."},
    {FIELD(eval_data), .input = true, .value = "FILE", .incidental = true,
     .help = "Validates an offline method by its loss on these records, or a thinker on these "
             "sub-tasks."},
    {FIELD(eval_episodes), .initial = "32", .min = 1, .max = 1e9, .incidental = true,
     .help = "Episodes in each validation."},
    {FIELD(eval_temperature), .initial = "0", .max = 100, .incidental = true,
     .help = "The temperature of validation episodes."},
};
const esp_option_group esp_train_options = ESP_GROUP("Training", NULL, esp_train_config, options);
