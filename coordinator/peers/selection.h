/* Client selection: who joins a round, by one of the built-in rules or as a program decides. */
#pragma once

#include "coordinator/peers/rounds.h"

/* Once the reports are gathered, answers them all by the plan's rule, unless that is custom. */
void selection_reconcile(job_rounds *rounds);

/* A program that decides instead polls for the reports, and then sends its decision. */
corf_status selection_serve_offers(job_rounds *rounds, member_request *request);
corf_status selection_serve_decision(job_rounds *rounds, member_request *request);
