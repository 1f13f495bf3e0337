/* The transport over TCP, through ZeroMQ. It takes every packet. This module joins the listener and
 * the dialler, and passes the traffic of both through authentication. */
#pragma once

#include "common/transport/transport.h"

transport_open transport_tcp;
