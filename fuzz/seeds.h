/* The first inputs that hold several files or replies, as JSON. */
#pragma once

#include "support/support.h"

void write_checkpoint_seeds(fixture *test);
void write_reply_seeds(fixture *test);
/* From the results that results_setup left in the test's folder. */
void write_result_seeds(fixture *test);
