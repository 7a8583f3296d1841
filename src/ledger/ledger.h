/* The memory that llama-server takes on each device: libllama's buffers, and what the server adds to them. */
#pragma once

#include "ledger/items.h"
#include "ledger/server_log.h"
#include "ledger/settings.h"
#include "source/source.h"

/* The headers of the files that the server will load. It must not move once open. */
typedef struct {
    engine_sizer model, draft;
    model_file draft_file, projector_file;
    bool has_draft, has_projector;
} ledger_subject;

typedef struct {
    uint64_t items[ITEM_COUNT];
    bool estimated[ITEM_COUNT];
    uint64_t idle_mapped_bytes; /* among the items, but the system may drop them */
    uint64_t capacity;
    int64_t left; /* below 0 if it does not fit */
} device_ledger;

typedef struct {
    engine_sizes sizes, draft_sizes;
    device_ledger devices[MAX_DEVICES];
    int device_count;
    uint64_t checkpoint_bytes;   /* of one */
    uint64_t saved_prompt_bytes; /* a full slot in the prompt cache */
    bool fits;
} ledger;

/* `types` as for engine_sizer_open. Call ledger_subject_close whatever the outcome. */
bool ledger_subject_open(snug_context *context, const model_file *model, const tensor_type *types,
                         const snug_serving *given, ledger_subject *subject);
void ledger_subject_close(ledger_subject *subject);

/* Call ledger_free whatever the outcome. */
bool ledger_compute(const ledger_subject *subject, const server_settings *settings, ledger *out);
/* Adds it up again after a change of the prompt cache, the checkpoints or the memory, which need no new sizing. */
void ledger_total(const ledger_subject *subject, const server_settings *settings, ledger *book);
void ledger_free(ledger *book);

/* Whether some build of llama.cpp would hold a tied embedding of this type twice in RAM, were its head on the CPU. */
bool ledger_head_may_double(const engine_serving *serving, int type);
uint64_t projector_weight_bytes(const model_file *projector);
uint64_t projector_work_bytes(const model_file *projector, bool flash_attention);

/* "snug.ledger/1", with remedies if it does not fit. The command names `model_path`. */
json_t *ledger_result(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                      const char *model_path);
/* Changes of flags, each of which has been sized and fits. NULL after a failure. */
json_t *ledger_remedies(const ledger_subject *subject, const server_settings *settings, const ledger *book);
/* No log states -ts, and with --fit on the server chooses its own. This finds the split from the weights that each GPU
 * took, and sizes `book` again with it. */
bool ledger_follow_split(const ledger_subject *subject, const server_log *log, server_settings *settings, ledger *book);
/* A ledger beside what llama-server took. Both add "measured" to the result, and fail its verdict if they differ. */
bool verify_against_log(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                        const server_log *log, json_t *result);
/* `program` as for boot_server. */
bool verify_by_booting(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                       const char *program, json_t *result);
/* A `snug fit` line for this model and these flags; JSON's null unless it has been planned and a file fits. NULL after
 * a failure. */
json_t *fit_advice(snug_context *context, const char *source, const source_gguf *found, const snug_serving *given);
