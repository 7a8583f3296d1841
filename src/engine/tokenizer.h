/* A model's vocabulary without its weights: text to tokens and back. engine/chat.h adds conversations. */
#pragma once

#include "base/hash.h"
#include "base/text.h"
#include "format/model_file.h"

enum { NO_TOKEN = -1 };

typedef struct tokenizer tokenizer;

/* A growing list. Start with `token_list list = {0}`; end with token_list_free. */
typedef struct {
    int32_t *ids;
    int64_t count, capacity;
} token_list;

bool token_list_add(snug_context *context, token_list *list, const int32_t *ids, int64_t count);
void token_list_free(token_list *list);

/* Errors of later calls go to this context. The model may be closed afterwards. */
tokenizer *tokenizer_open(snug_context *context, const model_file *model);
/* Takes NULL. */
void tokenizer_close(tokenizer *words);

snug_context *tokenizer_context(const tokenizer *words);
/* As the model stores it, or NULL. `name` is NULL for the default one. */
const char *tokenizer_chat_template(const tokenizer *words, const char *name);
int64_t tokenizer_size(const tokenizer *words);
/* The token that the model wants before any text, or NO_TOKEN. */
int32_t tokenizer_bos(const tokenizer *words);

typedef struct {
    int32_t bos, eos;        /* or NO_TOKEN */
    bool adds_bos, adds_eos; /* to every text */
} text_ends;

text_ends tokenizer_ends(const tokenizer *words);
bool tokenizer_ends_generation(const tokenizer *words, int32_t token);

typedef struct {
    const char *start; /* NULL if there is none */
    size_t length;
    int32_t id;
} control_token;

/* The first place at which a control token is spelled out. */
control_token tokenizer_find_control(const tokenizer *words, const char *string, size_t length);

typedef enum {
    SPECIALS_AS_TEXT,   /* "<|im_end|>" is ten characters */
    SPECIALS_AS_TOKENS, /* "<|im_end|>" is the control token */
} special_tokens;

/* Appends to `list`, without BOS or EOS. `string` is valid UTF-8. */
bool tokenizer_encode(const tokenizer *words, const char *string, size_t length, special_tokens specials,
                      token_list *list);
/* Appends the tokens' bytes, which need not be whole UTF-8 characters. Control tokens are spelled out, and an id
 * outside the vocabulary reads "<#id>". */
void tokenizer_decode(const tokenizer *words, const int32_t *ids, int64_t count, text *out);

/* The SHA-256 of what each id spells. Padding entries, token types and merges are left out, so it is equal across the
 * quantizations and converters of one model. It needs the header alone. `size` may be NULL. */
bool tokenizer_hash(snug_context *context, const model_file *model, digest *hash, int64_t *size);
/* Refuses two models in which ids mean different things. */
bool tokenizers_require_same(snug_context *context, const model_file *first, const model_file *second);
