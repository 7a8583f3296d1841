/* From the documents that were read to documents of tokens. */
#pragma once

#include "panel/corpus.h"

/* `words` may be NULL if every document is a finished row. */
bool corpus_tokenize(corpus *texts, const tokenizer *words);
