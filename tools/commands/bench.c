/* `corf bench` measures this machine. All of it is in bench/command, which uses nothing of
 * tools. */
#include "bench/command/command.h"
#include "tools/cli/command.h"

const command bench_command = {"bench", bench_main, "Measure speed and memory on this machine"};
