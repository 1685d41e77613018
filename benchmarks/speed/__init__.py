"""What the harness costs in time, CPU and memory. Run it with `python -m benchmarks.speed`."""
