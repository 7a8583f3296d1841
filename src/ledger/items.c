#include "ledger/items.h"

const ledger_item_names LEDGER_ITEMS[ITEM_COUNT] = {
    [BUFFER_MODEL] = {"model", "weights"},
    [BUFFER_KV] = {"kv", "KV cache"},
    [BUFFER_RECURRENT] = {"recurrent", "recurrent state"},
    [BUFFER_COMPUTE] = {"compute", "compute"},
    [BUFFER_OUTPUT] = {"output", "output"},
    [BUFFER_OTHER] = {"other", "other buffers"},
    [ITEM_DRAFT] = {"draft", "draft model or MTP, with buffers"},
    [ITEM_PROJECTOR] = {"projector", "projector"},
    [ITEM_PROJECTOR_WORK] = {"projector_work", "projector's work space"},
    [ITEM_SECOND_HEAD] = {"second_head", "head, if the build copies it"},
    [ITEM_PROMPT_CACHE] = {"prompt_cache", "prompt cache"},
    [ITEM_PROMPT_CACHE_OVERSHOOT] = {"prompt_cache_overshoot", "prompt cache, while saving"},
    [ITEM_CHECKPOINTS] = {"checkpoint", "context checkpoints"},
    [ITEM_INTEGRATED_GPU] = {"integrated_gpu", "integrated GPU"},
    [ITEM_PROGRAM] = {"program", "the program itself"},
    [ITEM_MARGIN] = {"margin", "margin"},
};
