"""Vulkan compute kernels: written once, built for every dtype and storage, and tested."""
