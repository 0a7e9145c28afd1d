/* --draft: several tokens in one pass, wherever a model samples. */
#include "cli/cli.h"

enum { CPU_NODES = 4, GPU_NODES = 32 };

typedef struct {
    const char *draft;
    int64_t draft_nodes, draft_lookup;
} draft_config;

#define FIELD(f) ESP_FIELD(draft_config, f)
static const esp_option options[] = {
    {FIELD(draft), .value = "DIR", .input = true, .incidental = true,
     .help =
         "Draft heads or their run. Their guesses are checked in the same pass, so replies come "
         "sooner and stay the same."},
    {FIELD(draft_nodes), .initial = "0", .max = ESP_MOST_GUESSES, .incidental = true,
     .help = "Guesses in each pass; 0 is 4 on a CPU and 32 on a GPU. A reply gets fewer, or none, "
             "while many share the batch."},
    {FIELD(draft_lookup), .initial = "3", .max = 16, .incidental = true,
     .help = "Where this many last tokens repeat earlier ones, the guess is what followed those; 0 "
             "always asks the drafter."},
};
const esp_option_group cli_draft_options =
    ESP_GROUP("Multi-token decoding", NULL, draft_config, options);

esp_status cli_find_drafter(cli_call *call, esp_error *err) {
    draft_config *c = CLI_CONFIG(call, cli_draft_options);
    esp_lm_config *lm = CLI_CONFIG(call, esp_lm_options);
    const char *folder, *model = NULL;
    if (!c || !lm) return ESP_OK;
    ESP_TRY(esp_drafter_find(call->arena, lm->model ? lm->model : c->draft, &folder, &model, err));
    if (folder && !c->draft) c->draft = lm->model;
    if (folder) lm->model = model;
    return ESP_OK;
}

esp_status cli_give_drafter(cli_call *call, esp_lm *host, esp_role *role, esp_error *err) {
    const draft_config *c = CLI_CONFIG(call, cli_draft_options);
    esp_drafter *drafter;
    if (!c || !c->draft) return esp_options_refuse_all(&call->options, "draft_", "--draft", err);
    if (!role->lm)
        return esp_fail(err, ESP_ERR_INPUT, "--draft is for a local --model; leave it out");
    ESP_TRY(esp_drafter_load(call->arena, role->policy.model, c->draft, &drafter, err));
    ESP_TRY(esp_budget_spend(&host->budget, esp_drafter_bytes(drafter), "the draft heads",
                             "leave out --draft", err));
    esp_drafter_shape(drafter, (size_t)(c->draft_nodes          ? c->draft_nodes
                                        : role->lm->dev->memory ? GPU_NODES
                                                                : CPU_NODES));
    drafter->lookup = (size_t)c->draft_lookup;
    role->drafter = drafter;
    return ESP_OK;
}
