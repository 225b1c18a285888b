"""Run as a module, this compiles the kernels of both modes into their cache."""

from ..worker.kernels import run_kernels

if __name__ == "__main__":
    run_kernels("adaptive", history=True)
    run_kernels("classic")
