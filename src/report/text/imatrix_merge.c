#include "report/render.h"

const text_renderer imatrix_merge_text = text_add_written_imatrix;
