"""A global shuffle of records that each trainer has read in order, and a report by message.

corf run --trainers 3 -- python shuffle.py
"""

import collections

import corf

REPORT = 1  # a tag


def main() -> None:
    with corf.Communicator(elastic=False) as comm:
        rank, trainers = comm.rank, comm.world_size
        records = [f"file-{rank} line-{line}".encode() for line in range(900)]
        records = comm.shuffle(records, seed=0)

        files = collections.Counter(record.split()[0].decode() for record in records)
        comm.send(0, str(dict(sorted(files.items()))).encode(), REPORT)
        if rank == 0:
            for sender, report in sorted(comm.recv_from(REPORT) for _ in range(trainers)):
                print(f"rank {sender} has {report.decode()}")


if __name__ == "__main__":
    main()
