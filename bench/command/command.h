/* `corf bench` chooses workloads, gives each a private cluster, and prints what they measure. */
#pragma once

/* Takes the arguments from "bench" on, and returns the exit status. */
int bench_main(int argc, char **argv);
