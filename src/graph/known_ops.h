/* Later builds of ggml give old ops new variants, parameters and inputs, of which snug's rules would take no notice. */
#pragma once

#include "engine/graph_capture.h"
#include "graph/op.h"

/* Whether the node uses nothing but what snug's rule for its op was written for. */
bool op_is_known(const captured_node *node);
/* That rule if so. Otherwise ggml runs the node, and no gradient passes through it. */
op_rule op_rule_if_known(const captured_node *node);
