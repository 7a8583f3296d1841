/* What the tests of capture and compare start from. */
#pragma once

#include "support/support.h"

/* model.gguf (tiny, F32), small.gguf (its Q4_0) and text.jsonl, which holds `documents` made-up documents. */
void measured_write_files(fixture *test, int documents);
/* Seeded nonsense words, a document of about 100 to 300 characters on each line. */
void measured_write_text(fixture *test, const char *path, int documents, uint64_t seed);
/* The result of `snug compare WORDS --json`, which must succeed. */
json_t *measured_compare(fixture *test, const char *words);
/* candidates[0].kld.mean of the same. */
double measured_kld(fixture *test, const char *words);

typedef struct {
    double kld, top1;
} stock_figures;

/* What `llama-perplexity WORDS --kl-divergence` prints. */
stock_figures measured_by_stock_tool(fixture *test, const char *words);
