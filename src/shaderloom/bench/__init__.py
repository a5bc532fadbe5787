"""The benchmarks behind `shaderloom bench` and `sl.benchmark`. Nothing else here is public."""
