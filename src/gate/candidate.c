/* Running a candidate that is a model. */
#include "gate/run.h"

replay *gate_replay(gate_run *gate) {
    const model_arithmetic *how = &gate->set->how;
    replay_settings settings = {.activations = how->activations, .memory = how->memory};
    if (!gate->run && !(gate->run = replay_open(gate->context, gate->candidate->model, &settings)))
        fail_within(gate->context, "%s", gate->candidate->name);
    return gate->run;
}

side *gate_open_side(gate_run *gate, const panel *inputs) {
    const model_arithmetic *how = &gate->set->how;
    if (!how->engine && !how->frugal)
        return gate_replay(gate) ? side_from_replay(gate->context, gate->candidate->name, gate->run, inputs) : NULL;
    /* A frugal side lets go of its weights while the reference runs. */
    side *opened = side_from_model(gate->context, gate->candidate->model, inputs, how);
    if (opened)
        opened->name = gate->candidate->name;
    return opened;
}
