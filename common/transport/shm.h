/* The transport through shared memory, between processes of one user on one host. Each connection
 * is a ring in each direction (shm_ring.h), and a Unix socket as its doorbell (shm_socket.h). The
 * coordinator's connections are left to TCP. */
#pragma once

#include "common/transport/transport.h"

transport_open transport_shm;
