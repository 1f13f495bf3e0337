"""One program for each system. It runs in that system's environment, and ends in serve()."""
