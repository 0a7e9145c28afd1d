/* Espalier: train and run multi-turn language-model agents.
 *
 * The library never exits or prints. A function that can fail returns a status and writes a
 * message, naming the cause and the remedy, into the caller's esp_error.
 *
 * Later releases may add members to the end of a struct that starts with `size`. In one that you
 * make, set `size` to its sizeof and leave what you do not use zero. In one that the library makes,
 * `size` says which members that library has. */
#ifndef ESPALIER_H
#define ESPALIER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values; treat one that you do not know as a failure. */
typedef enum {
    ESP_OK,
    ESP_ERR_INPUT,       /* a file, option or record is wrong or missing */
    ESP_ERR_IO,          /* the disk, the network or a child process failed */
    ESP_ERR_MEMORY,      /* an allocation failed */
    ESP_ERR_UNSUPPORTED, /* the input is valid, but needs something that Espalier lacks */
    ESP_ERR_NUMERIC,     /* a loss, gradient or probability is not finite */
    ESP_ERR_INTERRUPTED, /* the caller asked to stop */
} esp_status;

/* The caller's; written only on failure. */
typedef struct {
    char message[1024];
} esp_error;

/* Borrowed bytes; may contain NUL. */
typedef struct {
    const char *ptr;
    size_t len;
} esp_str;

/* The library's version, such as "0.1.0". */
const char *esp_version(void);

/* An arena owns memory and open objects, and releases them all at once. Every function that takes
 * one leaves its results in it, so nothing has a close function of its own. One thread at a time
 * may use an arena. */
typedef struct esp_arena esp_arena;
esp_arena *esp_arena_new(void);        /* NULL when out of memory */
void esp_arena_free(esp_arena *arena); /* accepts NULL */

/* One run of a command of the program: "init", "collect", "train" or "eval". It lasts as long as
 * its arena. Set it up, run it once, and read its result. Texts and structs are copied. */
typedef struct esp_command esp_command;
esp_status esp_command_new(esp_arena *arena, const char *name, esp_command **out, esp_error *err);
/* As the flag --OPTION=VALUE, so ("lora-rank", "8") or ("resume", "true"). */
esp_status esp_command_set(esp_command *command, const char *option, const char *value,
                           esp_error *err);
/* Returns when the work is done, having released its models, threads and files. */
esp_status esp_command_run(esp_command *command, esp_error *err);
/* Makes that run return ESP_ERR_INTERRUPTED soon; training saves first. Any thread or signal
 * handler may call it. */
void esp_command_stop(esp_command *command);

/* A JSON object, which lasts as long as the arena; NULL until a run has succeeded. */
const char *esp_command_result(const esp_command *command);
/* A number in it, such as "success", or "last.reward" for a member of a member. */
esp_status esp_command_number(const esp_command *command, const char *key, double *out,
                              esp_error *err);

/* Hears what the program would show on standard error. Both functions are optional. Calls come one
 * at a time, but from any thread, and their texts last until they return. */
typedef struct {
    size_t size;
    void *context;
    void (*note)(void *context, bool warning, const char *text);
    /* `label` is "train" for a run's steps. `total` is 0 if it is unknown. */
    void (*progress)(void *context, const char *label, int64_t done, int64_t total,
                     const char *detail);
} esp_watcher;
esp_status esp_command_watch(esp_command *command, const esp_watcher *watcher, esp_error *err);

typedef struct {
    size_t size;
    const char *split; /* "train", "dev" or "test" */
    int64_t index;     /* with the split, decides the task */
    int64_t seed;      /* for chance during the episode; the episodes of a group share it */
} esp_own_task;

/* These two start as zeros, but for `size` and `progress`. Only the observation must be set. */
typedef struct {
    size_t size;
    const char *observation;
    const char *goal;         /* always stays in the agent's context */
    const char *instructions; /* the rules, for the system message */
} esp_own_opening;

typedef struct {
    size_t size;
    const char *observation;
    double reward;
    double progress; /* from 0 to 1; it starts at the last step's, and success makes it 1 */
    bool done;
    bool truncated; /* cut off, as by a time limit; this too ends the episode */
    bool success;
    bool rejected; /* the action was not understood or not allowed */
} esp_own_step;

/* An environment of your own. Many episodes run at once on the library's threads, each used by one
 * thread at a time. Texts are UTF-8, and are copied before the next call about their episode.
 *
 * A bad move is an ordinary step. A failing status means that the environment itself broke: the
 * episode is counted as failed, and gets no reward. */
typedef struct {
    size_t size;
    const char *name; /* the options "env" and "eval-env" know it as own:NAME */
    void *context;
    esp_status (*begin)(void *context, const esp_own_task *task, void **episode,
                        esp_own_opening *out, esp_error *err);
    /* The action's bytes are followed by a NUL. */
    esp_status (*step)(void *episode, esp_str action, esp_own_step *out, esp_error *err);

    /* The rest is optional. */
    void (*end)(void *episode); /* called once for each `begin` that succeeded */
    int64_t (*count)(void *context, const char *split); /* of tasks; 0 if there is no end to them */
    const char *const *(*actions)(void *episode);       /* those accepted now, and then NULL */
    const char *(*expert)(void *episode);               /* a good next action, or NULL */
    const char *fingerprint; /* changes when the tasks do, so that a run cannot resume on others */
} esp_own_env;
esp_status esp_command_add_env(esp_command *command, const esp_own_env *env, esp_error *err);

/* The tokens that the model wrote in one episode, or is to write in one record. */
typedef struct {
    size_t size;
    size_t count;           /* in each array */
    const float *logp;      /* under the present weights */
    const float *logp_old;  /* when they were sampled; NULL for a record */
    const float *logp_ref;  /* under the starting policy; NULL unless the loss wants that */
    const float *advantage; /* NULL for a record */
    const float *weight;    /* carries the whole batch's normaliser, so episodes' losses add */
} esp_own_tokens;

/* A loss of your own, in place of that of a method, which still gathers and weighs the tokens. */
typedef struct {
    size_t size;
    const char *name; /* the option "method" knows it as own:NAME */
    const char *base; /* that method, such as "grpo" or "sft" */
    bool wants_reference;
    void *context;
    /* Returns these tokens' part of the loss, and sets dlogp[t], which starts at 0, to its
     * derivative by logp[t]. It runs on the thread of esp_command_run. A loss or a derivative
     * that is not finite ends the run. */
    double (*compute)(void *context, const esp_own_tokens *tokens, float *dlogp);
} esp_own_loss;
esp_status esp_command_add_loss(esp_command *command, const esp_own_loss *loss, esp_error *err);

#ifdef __cplusplus
}
#endif
#endif
