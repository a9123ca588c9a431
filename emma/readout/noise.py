from emma.readout.examples import FitRandomness  # noqa: F401
