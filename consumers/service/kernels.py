"""Run as a module, this compiles the kernels of every mode into their cache."""

from ..worker.kernels import compile_kernels

if __name__ == "__main__":
    compile_kernels()
