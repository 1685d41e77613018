"""The simulator on each API. The model behind them all reads and writes chat."""
