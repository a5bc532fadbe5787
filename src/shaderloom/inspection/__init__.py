"""What drivers' compilers make of kernels: registers, spills, shared memory and compile time."""
