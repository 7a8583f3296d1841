#include "report/render.h"

const text_renderer imatrix_make_text = text_add_written_imatrix;
