#include "communicator/training/loop_channel.h"

Wire__Batches loop_channel_message(loop_channel *channel, Wire__Batches__Action action)
{
    Wire__Batches message = WIRE__BATCHES__INIT;
    message.action = action;
    message.loop = channel->serial;
    message.epoch = channel->epoch;
    message.count = channel->count;
    message.steps = channel->core->session.report.steps;
    channel->is_known = true;
    return message;
}

corf_status loop_channel_poll(loop_channel *channel, waiter *waiting, Wire__Batches *message)
{
    comm_core *core = channel->core;
    ASSERT(core->channel_is_taken[CHANNEL_STEP]);
    message->wait = true;
    if (!channel->is_parked)
        TRY(control_send(core, CHANNEL_STEP, &REQUEST(BATCHES, batches, message)));
    step_set_phase(&core->step, STEP_OPEN); /* The request withdraws a barrier that timed out. */
    channel->is_parked = true;
    TRY(control_await(waiting, CHANNEL_STEP));
    channel->is_parked = false;
    const rpc_call *answer = &core->session.calls[CHANNEL_STEP];
    return control_is_current(core, answer) ? failure_raise(&answer->outcome)
                                            : core_fail_rolled_back(core);
}
