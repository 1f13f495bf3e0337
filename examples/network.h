/* The deep half of wide & deep: the fields' embeddings side by side, a layer of rectified units,
 * and one output. Plain arithmetic in a fixed order; nothing here knows of Corf. */
#ifndef EXAMPLES_NETWORK_H
#define EXAMPLES_NETWORK_H

#include "clicks.h"

enum { EMBEDDING = 8, INPUTS = FIELDS * EMBEDDING, UNITS = 32 };

/* Weights, or their gradients. The bias feature's embedding gives the units their biases. */
struct network {
    float hidden[UNITS][INPUTS];
    float output[UNITS];
};

/* One sample's way through the network. */
struct activations {
    float inputs[INPUTS];
    float units[UNITS];
};

/* Fills in `units` from `inputs`, and returns the output. */
float network_forward(const struct network *weights, struct activations *sample);

/* Given the loss's slope at the output, adds to `gradients` and sets the slopes at the inputs. */
void network_backward(const struct network *weights, const struct activations *sample, float slope,
                      struct network *gradients, float input_slopes[INPUTS]);

#endif
