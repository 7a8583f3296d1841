/* Making only the lost parts of a split output again. Each part bears a seal: the name of the work that rounded it, and
 * a hash of its tensors. The tensors of a sound part go back into the journal, and so are not rounded again. */
#pragma once

#include "fit/file.h"
#include "work/folder.h"

/* Of a part that is written but not committed. */
bool salvage_seal_part(const work_folder *work, const model_writer *header, rounded_tensors rounded, file_part part,
                       output_file *file);
/* Takes what it can from these parts of earlier outputs. Without --force, it refuses one that is damaged or that other
 * work made. */
bool salvage_parts(const work_folder *work, snug_strings paths, rounded_tensors into);
