/* The items of a ledger's device, in the order in which they are shown. Each has the key NAME_bytes. */
#pragma once

static const struct {
    const char *name, *label;
} LEDGER_ITEMS[] = {
    {"model", "weights"},
    {"kv", "KV cache"},
    {"recurrent", "recurrent state"},
    {"compute", "compute"},
    {"output", "output"},
    {"draft", "draft model, with its buffers"},
    {"projector", "projector"},
    {"projector_work", "projector's work space"},
    {"second_head", "head, if the build copies it"},
    {"prompt_cache", "prompt cache"},
    {"prompt_cache_overshoot", "prompt cache, while saving"},
    {"checkpoint", "context checkpoints"},
    {"integrated_gpu", "integrated GPU"},
    {"program", "the program itself"},
    {"margin", "margin"},
};
