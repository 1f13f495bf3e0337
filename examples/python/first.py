import numpy as np

import corf

keys = corf.keys(["apple", "pear", "plum"])
target = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])

with corf.Communicator("local", mode="sync") as comm:
    fruit = comm.sparse_table("fruit", dim=2, optimizer=corf.SGD(lr=0.1))
    for _ in range(100):
        fruit.push(keys, fruit.pull(keys) - target)  # the gradient of a squared error
        comm.step()
    print(fruit.pull(keys).round(3))
