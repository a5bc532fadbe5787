"""The benchmarks behind `shaderloom bench`. Nothing here is public: use the command."""
