"""How often the verdicts are wrong, on simulated studies. Run: python -m benchmarks.calibration [TABLE ...]"""
