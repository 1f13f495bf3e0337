/* Frames that cross shared memory without a copy. The side that answers a connection makes a
 * reply's first frame in a loan slot, the ring carries only the slot's number, and the side that
 * dialled reads the frame where it lies.
 *
 * Either process can change such a frame at any time. So the lender puts only results there, and a
 * server never borrows. Nobody waits for a slot: without one, the frame goes through the ring. */
#pragma once

#include "common/base/buffer.h"

enum { SHM_LOAN_SLOTS = 4, SHM_LOAN_BYTES = 1 << 20, SHM_LEAST_LOAN = 16 << 10 };

/* The shared part. Zeroed, all its slots are free. */
typedef struct shm_loan_area {
    _Alignas(128) atomic_uint holders[SHM_LOAN_SLOTS]; /* in both processes, and in the ring */
    _Alignas(128) uint8_t slots[SHM_LOAN_SLOTS][SHM_LOAN_BYTES];
} shm_loan_area;

/* One side's view. A frame in a slot may be dropped by any thread, and may outlive the connection.
 */
typedef struct shm_loans {
    shm_loan_area *area; /* NULL if there are no loans */
    buffer *mapping;     /* keeps the area mapped; each frame holds it once */
} shm_loans;

/* Gives a frame to fill, which has no owner if no slot is free or suits its size. */
slice shm_loans_lend(const shm_loans *self, buffer_pool *pool, size_t size);

/* Returns 0 unless the frame begins a slot. Otherwise it returns the slot's number, from 1, which
 * must then reach shm_loans_borrow(). */
uint32_t shm_loans_pass(const shm_loans *self, slice frame);

/* Whether a number and a size from the other side are within the area. */
bool shm_loans_has(const shm_loans *self, uint32_t loan, size_t size);

/* Gives the frame, which has no owner when memory is out. A borrower may keep frames for as long as
 * it likes: once it has half of the slots, it gets copies, and the rest stay in circulation. */
slice shm_loans_borrow(const shm_loans *self, buffer_pool *pool, uint32_t loan, size_t size);
