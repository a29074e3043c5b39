"""Where kernels run: memory, compiling with a disk cache, and checked launches."""
