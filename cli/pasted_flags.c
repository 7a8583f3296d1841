/* The rest of llama-server's flags, so that its command line can be pasted. From its --help, of May and August 2026. */
#include "serving_flags.h"

#include <string.h>

/* Each name stands between spaces. */
static const struct {
    server_flag_fate fate;
    bool takes_value;
    const char *names;
} GROUPS[] = {
    /* Serving and logging. */
    {SERVER_FLAG_PASSED, true,
     " --host --port -a --alias --tags --path --api-prefix --api-key --api-key-file --ssl-key-file --ssl-cert-file "
     "-to --timeout --threads-http --cors-origins --cors-methods --cors-headers --sse-ping-interval "
     "--sleep-idle-seconds --slot-save-path --media-path --tools --ui-config --webui-config --ui-config-file "
     "--webui-config-file -lv --verbosity --log-verbosity --log-file --log-colors --log-prompts-dir "},
    /* Their switches. */
    {SERVER_FLAG_PASSED, false,
     " --metrics --props --slots --no-slots --ui --no-ui --webui --no-webui --ui-mcp-proxy --no-ui-mcp-proxy "
     "--webui-mcp-proxy --no-webui-mcp-proxy --reuse-port --cors-credentials --no-cors-credentials --offline -v "
     "--verbose --log-verbose --log-disable --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps "
     "--perf --no-perf --warmup --no-warmup --check-tensors "},
    /* Chats, prompts and positions. */
    {SERVER_FLAG_PASSED, true,
     " --chat-template --chat-template-file --chat-template-kwargs -rea --reasoning --reasoning-format "
     "--reasoning-budget --reasoning-budget-message -n --predict --n-predict --keep -r --reverse-prompt "
     "--cache-reuse -sps --slot-prompt-similarity -cms --checkpoint-min-step -cpent --checkpoint-every-n-tokens "
     "-dt --defrag-thold --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx "
     "--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast "},
    /* Their switches. */
    {SERVER_FLAG_PASSED, false,
     " --jinja --no-jinja --reasoning-preserve --no-reasoning-preserve --prefill-assistant --no-prefill-assistant "
     "--skip-chat-parsing --no-skip-chat-parsing --cache-prompt --no-cache-prompt --cache-idle-slots "
     "--no-cache-idle-slots --context-shift --no-context-shift -cb --cont-batching -nocb --no-cont-batching -sp "
     "--special --spm-infill -e --escape --no-escape --ignore-eos "},
    /* Sampling. */
    {SERVER_FLAG_PASSED, true,
     " --temp --temperature --top-k --top-p --min-p --top-nsigma --top-n-sigma --typical --typical-p -s --seed "
     "--samplers --sampler-seq --sampling-seq --repeat-last-n --repeat-penalty --presence-penalty "
     "--frequency-penalty --dry-multiplier --dry-base --dry-allowed-length --dry-penalty-last-n "
     "--dry-sequence-breaker --xtc-probability --xtc-threshold --dynatemp-range --dynatemp-exp --adaptive-target "
     "--adaptive-decay --mirostat --mirostat-lr --mirostat-ent -l --logit-bias --grammar --grammar-file -j "
     "--json-schema -jf --json-schema-file --spec-draft-n-min --spec-draft-p-min --draft-p-min "
     "--spec-draft-p-split --draft-p-split "},
    /* Threads. */
    {SERVER_FLAG_PASSED, true,
     " -tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch -Crb "
     "--cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa -td --threads-draft "
     "--spec-draft-threads -tbd --threads-batch-draft --spec-draft-threads-batch "},
    /* The ledger is always that of --fit off. */
    {SERVER_FLAG_DROPPED, true, " -fit --fit -fitt --fit-target -fitc --fit-ctx "},
    /* What is assumed in any case. */
    {SERVER_FLAG_DROPPED, false,
     " --mmap -kvo --kv-offload --repack --op-offload --mmproj-offload --no-mmproj --no-mmproj-auto -no-kvu "
     "--no-kv-unified -ndio --no-direct-io "},
    /* These get a plainer refusal than a slip of the finger. */
    {SERVER_FLAG_UNSIZED, false,
     " --lora --lora-scaled --control-vector --control-vector-scaled --override-kv --embedding --embeddings "
     "--rerank --reranking --pooling --no-host --no-op-offload -bs --backend-sampling --rpc --image-min-tokens "
     "--image-max-tokens --spec-default -otd --override-tensor-draft -cmoed --cpu-moe-draft -ncmoed "
     "--n-cpu-moe-draft "},
};

server_flag_fate server_flag_find(const char *name, bool *takes_value) {
    char spaced[MAX_SPELLING_LENGTH + 2];
    snprintf(spaced, sizeof spaced, " %s ", name);
    for (size_t i = 0; i < sizeof GROUPS / sizeof *GROUPS && !strchr(name, ' '); i++) {
        *takes_value = GROUPS[i].takes_value;
        if (strstr(GROUPS[i].names, spaced))
            return GROUPS[i].fate;
    }
    return SERVER_FLAG_UNKNOWN;
}
