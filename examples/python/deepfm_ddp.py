"""DeepFM with its embeddings on Corf's servers and its layers under DistributedDataParallel.

corf run --trainers 2 --once -- torchrun --nproc-per-node 2 deepfm_ddp.py train.tsv.gz test.tsv.gz
"""

import sys

import criteo
import torch
from deepfm import DENSE_RATE, DeepFM, loss, report

import corf


def main() -> None:
    args = criteo.argument_parser(__doc__).parse_args()
    train = criteo.read(args.train)
    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo")

    # DDP cannot go on without a rank, so Corf must not either. The ranks are torchrun's.
    with corf.Communicator(mode="sync", elastic=False) as comm:
        # Corf's checkpoints lack DDP's layers. So a rollback, too, ends this program, at a step.
        if comm.global_step > 0:
            sys.exit(
                "this job's embeddings were trained with layers that are gone: start a new one"
            )
        model = DeepFM(comm)
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.Adagrad(model.parameters(), lr=DENSE_RATE)
        # DDP needs equally many steps on every rank, which batches() does not promise.
        sampler = torch.utils.data.DistributedSampler[int](train)
        loader = torch.utils.data.DataLoader(train, args.batch_size, sampler=sampler)
        for epoch in range(args.epochs):
            sampler.set_epoch(epoch)
            for keys, labels in loader:
                optimizer.zero_grad()
                loss(parallel(keys), labels).backward()
                optimizer.step()
        if comm.rank == 0:
            report(model, args.test)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
