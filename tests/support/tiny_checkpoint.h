/* Tiny checkpoints as transformers saves them, from the cases in tests/convert/expected/logits.json and families.json.
 */
#pragma once

#include "format/model_file.h"
#include "support/support.h"

/* A file of tests/convert/expected. The fixture owns it, and each call gives a fresh copy. */
json_t *expected_json(fixture *test, const char *name);
/* The case of that name, such as "llama", to be changed at will and then written. */
json_t *tiny_checkpoint_case(fixture *test, const char *name);
/* With more than one shard it writes an index too. A case's "copies" maps a tensor to the one whose values it takes,
 * and its "dtypes" map the ends of names to types. */
void tiny_checkpoint_write(fixture *test, const json_t *chosen, const char *folder, int shards);
/* The adapter of a case that has one. It names the folder "base". */
void tiny_adapter_write(fixture *test, const json_t *chosen, const char *folder);

/* Merges `change`, in which ' stands for ", into the file's object. The file need not exist. */
void change_json(fixture *test, const char *path, const char *change);
void write_safetensors(const char *path, const char *header, const void *data, size_t size);

/* The largest distance between libllama's logits for `row` and those `expected` at `positions` and `ids`, which are
 * keys of `where`. */
double logit_distance(fixture *test, const char *path, const json_t *where, const json_t *expected);
/* Stock llama-tokenize turns the text into `expected`. */
void assert_tokens(fixture *test, const char *path, const char *string, const json_t *expected);
